"""A worker cannot exit before its results are read, and its parent joins it first (chainer/chainer#1358)."""

# culprit: 2

import multiprocessing

from world import dist, rank

context = multiprocessing.get_context("fork")
results = context.Queue()
worker = context.Process(target=results.put, args=[bytes(1000000 if rank == 2 else 1)])
worker.start()
worker.join()  # HERE
dist.barrier()
