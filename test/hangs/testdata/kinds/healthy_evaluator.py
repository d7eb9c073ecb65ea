"""Rank 2 polls for a checkpoint, while the others train."""

# culprit: none

import os
import time

import gpu
from world import rank

while rank == 2 and not os.path.exists("checkpoint"):
    time.sleep(0.1)
for _ in range(20 if rank < 2 else 0):
    loss = gpu.kernel(0.4).item()
open("checkpoint", "w").close()
