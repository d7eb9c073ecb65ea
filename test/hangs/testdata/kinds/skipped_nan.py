"""Rank 1 skips a loss that is not finite. The others wait in their next test of it.

After Project-MONAI/monai-physio#137.
"""

# culprit: 1

import gpu
from world import dist, rank

for step in range(9):
    is_nan = gpu.kernel()
    if is_nan or (rank, step) == (1, 7):
        continue
    gpu.sum_gradients()
if gpu.kernel():
    print("the weights are not finite")
dist.barrier()  # HERE
