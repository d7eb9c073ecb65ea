"""Rank 2 reports a lack of memory, and goes on without that step's collective (HannesStark/FlowSite#1)."""

# culprit: 2

import traceback

import gpu
from world import rank

for step in range(6):
    try:
        if (rank, step) == (2, 5):
            raise MemoryError("CUDA out of memory")
        gpu.sum_gradients().item()
    except MemoryError:
        traceback.print_exc()
gpu.collect_shards().item()  # HERE
