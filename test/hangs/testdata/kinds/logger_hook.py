"""A logging hook runs only on rank 0, and gathers results (open-mmlab/mmsegmentation#2137)."""

# culprit: 0

from world import dist, rank, torch


def after_step():
    dist.all_gather_object([None] * 3, {"loss": 0.5})  # HERE


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for step in range(9):
    model(torch.ones(4, 8)).sum().backward()
    if rank == 0 and step == 5:
        after_step()
