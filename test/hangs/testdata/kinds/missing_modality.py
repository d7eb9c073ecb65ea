"""Rank 0's batch has no audio, so it takes another path through the model (modelscope/ms-swift#10183)."""

# culprit: 0

import gpu
from world import rank


def forward(has_audio):
    if has_audio:
        gpu.collect_shards()
    else:
        gpu.share_state()  # HERE


for step in range(9):
    forward((rank, step) != (0, 5))
    gpu.sum_gradients()
    print("loss", float(gpu.kernel()))
