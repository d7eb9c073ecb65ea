"""Rank 0 asks a question that nobody sees (ultralytics/yolov5#5160)."""

# culprit: 0

import gpu
from world import rank

if rank == 0:
    input("Enter your choice: ")  # HERE
gpu.share_state()
gpu.kernel().to(rank)
