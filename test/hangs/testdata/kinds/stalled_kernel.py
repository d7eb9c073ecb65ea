"""Rank 0 waits for a kernel of its own, and never queues the collective.

After MiaAI-Lab/DeepSeek-v4-Flash-DSpark-2x-DGX-Spark#132.
"""

# culprit: 0
# ends: by a time-out

import gpu
from world import rank

gpu.start_watchdog()
for step in range(9):
    gpu.kernel(600 if (rank, step) == (0, 5) else 0.01).item()  # HERE
    gpu.collect_shards().item()
