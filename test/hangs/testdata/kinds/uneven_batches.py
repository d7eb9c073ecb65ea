"""Rank 2 has one batch more than the others (k2-fsa/snowfall#152)."""

# culprit: 2

from world import dist, rank, torch

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for batch in torch.ones(6 if rank == 2 else 5, 4, 8):
    model(batch).sum().backward()  # HERE
dist.barrier()
