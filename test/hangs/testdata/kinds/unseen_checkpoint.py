"""Rank 2 does not yet see the checkpoint, and skips its broadcast (KempnerInstitute/KempnerForge#49)."""

# culprit: 2

from world import dist, rank, torch

if rank != 2:
    dist.broadcast_object_list([{"step": 100}])
dist.all_reduce(torch.ones(8))  # HERE
