"""Rank 1's clock alone says that it is time to synchronise (speechbrain/speechbrain#1166)."""

# culprit: 1

import gpu
from world import dist, rank

for step in range(9):
    print("loss", float(gpu.sum_gradients()))
    minutes = step * (3.1 if rank == 1 else 2.9)
    if minutes > 15:
        dist.barrier()  # HERE
