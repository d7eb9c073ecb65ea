"""Rank 0 waits for a scorer that is a program of its own."""

# culprit: none

import subprocess

from world import dist, rank

if rank == 0:
    subprocess.run(["timeout", "8", "sha256sum", "/dev/zero"])
dist.barrier()
