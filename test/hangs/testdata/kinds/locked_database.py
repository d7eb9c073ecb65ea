"""Rank 1 waits for a work queue that rank 0 holds across a collective (cytokineking/PPIFlow-Pipeline#6)."""

# culprit: 1

import sqlite3

from world import dist, rank

database = sqlite3.connect("queue.db", timeout=600)
if rank == 0:
    database.execute("begin immediate")
dist.barrier()
if rank == 1:
    database.execute("begin immediate")  # HERE
dist.barrier()
