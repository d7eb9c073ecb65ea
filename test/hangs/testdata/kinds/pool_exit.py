"""The work is done, but a worker outlives the pool's TERM (huggingface/datasets#7411)."""

# culprit: 1

import multiprocessing
import signal
import time

from world import dist, rank


def linger():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    started.set()
    time.sleep(600)  # HERE


if rank == 1:
    started = multiprocessing.get_context("fork").Event()
    with multiprocessing.get_context("fork").Pool(1) as pool:  # HERE
        pool.apply_async(linger)
        started.wait()
dist.barrier()
