"""Rank 1 skips a batch that it cannot use, and so ends its epoch early (NVIDIA-NeMo/Automodel#2468)."""

# culprit: 1

from world import dist, rank, torch

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for step in range(9):
    if (rank, step) == (1, 5):
        continue
    model(torch.ones(4, 8)).sum().backward()
dist.barrier()  # HERE
