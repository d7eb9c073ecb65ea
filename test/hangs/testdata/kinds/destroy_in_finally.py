"""Rank 1 raises, and hangs in its clean-up until the watchdog aborts the others (pytorch/pytorch#196968)."""

# culprit: 1
# ends: by a time-out

import gpu
from world import dist, rank

gpu.start_watchdog()
try:
    for step in range(9):
        if (rank, step) == (1, 5):
            raise ValueError("a bad label")
        gpu.sum_gradients().item()
finally:
    dist.destroy_process_group()  # HERE
