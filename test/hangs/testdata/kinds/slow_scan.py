"""Rank 0 scans the data set first, for longer than the others' barrier waits (ultralytics/ultralytics#12905)."""

# culprit: 0
# ends: by a time-out

import contextlib
import datetime
import time

from world import dist, rank

group = dist.new_group(timeout=datetime.timedelta(seconds=5))


@contextlib.contextmanager
def first_on_rank_0():
    if rank != 0:
        dist.barrier(group)
    yield
    if rank == 0:
        dist.barrier(group)


with first_on_rank_0():
    for _ in range(10**6):  # HERE
        time.sleep(0.01)  # HERE
