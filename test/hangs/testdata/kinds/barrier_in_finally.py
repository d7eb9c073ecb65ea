"""Rank 1 raises, and a barrier in its finally block hides the error (mosaicml/composer#334)."""

# culprit: 1

from world import dist, rank, torch

try:
    for step in range(9):
        if (rank, step) == (1, 5):
            raise OSError("the download failed")
        dist.all_reduce(torch.ones(8))
finally:
    dist.barrier()  # HERE
