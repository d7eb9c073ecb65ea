"""The others give up on the file that says rank 0 has prepared the data (mosaicml/llm-foundry#716)."""

# culprit: 0
# ends: by a time-out

import os
import time

from world import rank, server

if rank == 0:
    server.recv(1)  # HERE
    open("done", "w").close()
began = time.monotonic()
while not os.path.exists("done"):
    if time.monotonic() - began > 3:
        raise TimeoutError("the data was not prepared in time")
    time.sleep(0.1)
