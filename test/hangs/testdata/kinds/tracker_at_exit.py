"""The training is over, but rank 0's tracker never finishes at exit (facebookresearch/fairseq#4619)."""

# culprit: 0

import atexit

from world import dist, rank, server


def finish_run():
    server.recv(1)  # HERE


if rank == 0:
    atexit.register(finish_run)
dist.barrier()
