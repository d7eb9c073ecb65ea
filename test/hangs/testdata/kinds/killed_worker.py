"""A pool's worker is killed, and its result never comes (huggingface/datasets#5976)."""

# culprit: 0

import multiprocessing
import os

from world import dist, rank


def encode(index):
    if index == 3:
        os.kill(os.getpid(), 9)


if rank == 0:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(encode, range(6))  # HERE
dist.barrier()
