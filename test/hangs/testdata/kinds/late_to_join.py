"""Rank 0 waits for its tracker before it joins a group, and the others give up (leggedrobotics/rsl_rl#150)."""

# culprit: 0
# ends: by a time-out

import datetime

from world import dist, rank, server

if rank == 0:
    server.recv(1)  # HERE
dist.new_group(timeout=datetime.timedelta(seconds=4))
