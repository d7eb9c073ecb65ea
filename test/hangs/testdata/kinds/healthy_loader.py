"""The steps wait for a slow loader."""

# culprit: none

import time

from world import dist, torch


class Images:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.5)
        return index


for _ in torch.utils.data.DataLoader(Images(), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(torch.ones(8))
