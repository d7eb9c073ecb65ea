"""Only rank 0 has a progress bar, which reduces the metrics that it shows (Lightning-AI/pytorch-lightning#21264)."""

# culprit: 0

import gpu
from world import rank


def show_metrics():
    print(f"accuracy {float(gpu.collect_shards()):.2f}")  # HERE


for step in range(9):
    loss = float(gpu.sum_gradients())
    if rank == 0 and step == 5:
        show_metrics()
