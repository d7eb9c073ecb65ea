"""Three stages pass slow micro-batches along."""

# culprit: none

import time

from world import dist, rank, torch

for _ in range(16):
    if rank > 0:
        dist.recv(torch.ones(8), rank - 1)
    time.sleep(0.5 if rank == 1 else 0.01)
    if rank < 2:
        dist.send(torch.ones(8), rank + 1)
dist.barrier()
