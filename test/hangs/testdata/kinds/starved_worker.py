"""A loader's worker has an empty share of the data, and cycles through it for ever (awslabs/gluonts#1157)."""

# culprit: 1

from world import dist, rank, torch


class Cycle(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:  # HERE
            yield from range(0 if rank == 1 else 9)  # HERE


for _ in torch.utils.data.DataLoader(Cycle(), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(torch.ones(8))
