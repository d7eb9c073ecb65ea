"""Rank 1 grades an answer that takes for ever, until the watchdog aborts the others.

After hkust-nlp/simpleRL-reason#95.
"""

# culprit: 1
# ends: by a time-out

import gpu
from world import rank


def simplify(depth):  # HERE
    return simplify(depth - 1) + simplify(depth - 2) if depth > 1 else 1  # HERE


gpu.start_watchdog()
for step in range(9):
    simplify(90 if (rank, step) == (1, 5) else 5)
    gpu.collect_shards().item()
