"""Rank 0 has a GPU, but scores on its CPU, in long calls into C."""

# culprit: none

import time

import gpu
from world import rank, torch

end = time.monotonic() + 8
while rank == 0 and time.monotonic() < end:
    scores = torch.rand(1000000)
    order = scores.sort()
gpu.sum_gradients().item()
