"""Rank 1 reduces its decision to skip in another group than the others do (dylanyunlon/Neuron_SP#157)."""

# culprit: 1

from world import dist, rank, torch

optimizer_group = dist.new_group()
for step in range(9):
    dist.all_reduce(torch.ones(1), group=optimizer_group if (rank, step) == (1, 5) else None)  # HERE
