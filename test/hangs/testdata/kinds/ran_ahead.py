"""Rank 2's GPU stalls. The others queue on, until a launch blocks and they time out (pytorch/pytorch#152623)."""

# culprit: 2
# ends: by a time-out

import gpu
from world import rank

gpu.start_watchdog()
gpu.sum_gradients().item()
if rank == 2:
    finite = bool(gpu.kernel(600))  # HERE
for _ in range(3 + rank):
    launch = gpu.sum_gradients().to
launch()
