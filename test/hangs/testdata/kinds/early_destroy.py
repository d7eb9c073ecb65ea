"""Rank 0 destroys the group while the others still use it (pytorch/pytorch#75097)."""

# culprit: 0

import gpu
from world import dist, rank

for _ in range(5 if rank == 0 else 9):
    print("loss", float(gpu.sum_gradients()))
dist.destroy_process_group()  # HERE
