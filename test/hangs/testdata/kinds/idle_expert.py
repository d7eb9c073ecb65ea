"""An expert gets no token on rank 1, which leaves out its collective. All wait at one line.

After pytorch/pytorch#126616.
"""

# culprit: 1

import gpu
from world import rank

for step in range(9):
    if (rank, step) != (1, 5):
        gpu.collect_shards()  # HERE
    loss = gpu.sum_gradients()  # HERE
    loss.item()
