"""A pool's worker inherits a lock that was held when it forked (deepspeedai/DeepSpeed#3905)."""

# culprit: 0

import multiprocessing
import threading

from world import dist, rank

lock = threading.Lock()


def tokenize(text):
    with lock:  # HERE
        return text.split()


if rank == 0:
    with lock:
        pool = multiprocessing.get_context("fork").Pool(2)
    pool.map(tokenize, ["a b", "c d"])
dist.barrier()
