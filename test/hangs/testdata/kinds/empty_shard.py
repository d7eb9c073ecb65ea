"""Rank 2's shard is empty, so it alone initialises weights, with a collective (huggingface/transformers#48237)."""

# culprit: 2

import gpu
from world import dist, rank


def init_weights():
    dist.broadcast_object_list([7], src=0)  # HERE


if rank == 2:
    init_weights()
gpu.sum_gradients()
gpu.kernel().to(rank)
