"""The others poll for a file that rank 0 makes after a transfer, which has stalled (mosaicml/composer#2054)."""

# culprit: 0

import os
import time

from world import dist, rank, server

if rank == 0:
    server.recv(1)  # HERE
    open("done", "w").close()
while not os.path.exists("done"):
    time.sleep(0.1)
dist.barrier()
