"""Rank 0 generates a long sample in a silent while loop, a token at a time."""

# culprit: none

import gpu
from world import dist, rank


def generate():
    length = 0
    while length < 40:
        finished = gpu.kernel(0.2)
        if finished:
            break
        length += 1


if rank == 0:
    generate()
dist.barrier()
