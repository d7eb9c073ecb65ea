"""Rank 1's decoder never returns from one video, until the watchdog aborts the others (zhaoyue-zephyrus/AVION#17)."""

# culprit: 1
# ends: by a time-out

import gpu
from world import rank, server

gpu.start_watchdog()
for step in range(9):
    if (rank, step) == (1, 5):
        server.recv(1)  # HERE
    gpu.sum_gradients().item()
