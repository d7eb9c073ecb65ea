"""A loader's worker reads a decoder that has filled its other pipe (modelscope/ms-swift#9507)."""

# culprit: 2

import subprocess

from world import dist, rank, torch


class Clips:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        noise = 1000000 if (rank, index) == (2, 5) else 1
        decoder = subprocess.Popen(f"seq {noise} >&2", shell=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        return len(decoder.stdout.read())  # HERE


for _ in torch.utils.data.DataLoader(Clips(), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(torch.ones(8))
