"""Rank 1 polls a lock on its cache of kernels, which nobody will release (deepspeedai/DeepSpeed#5205)."""

# culprit: 1

import subprocess

import filelock
from world import dist, rank

if rank == 1:
    holder = subprocess.Popen(["flock", "cache.lock", "-c", "echo; sleep 600"], stdout=subprocess.PIPE)
    holder.stdout.readline()
    with filelock.FileLock("cache.lock"):  # HERE
        pass
dist.barrier()
