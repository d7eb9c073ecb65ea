"""Rank 1 never returns from launching a step, and the others wait for the loss (marin-community/marin#7344)."""

# culprit: 1

import gpu
from world import rank

for step in range(9):
    launch = gpu.kernel(600 if (rank, step) == (1, 5) else 0.01).to
    launch()  # HERE
    loss = float(gpu.sum_gradients())
