"""Rank 2 stops generating first, while the others still gather parameters (deepspeedai/DeepSpeed#8262)."""

# culprit: 2

import gpu
from world import rank


def generate():
    for _ in range(2 if rank == 2 else 5):
        finished = gpu.collect_shards()
        if finished:
            break


generate()
gpu.sum_gradients().item()  # HERE
