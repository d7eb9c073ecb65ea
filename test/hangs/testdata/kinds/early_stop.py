"""Only rank 1 meets the condition to stop early, and exits (Lightning-AI/pytorch-lightning#379)."""

# culprit: 1
# says: exited with status 0

import os

import gpu
from world import rank

for epoch in range(9):
    gpu.sum_gradients().item()
    if (rank, epoch) == (1, 5):
        os._exit(0)
