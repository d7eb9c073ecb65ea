"""Every rank receives before it sends, so none is more at fault (NVIDIA/nccl#479)."""

# culprit: unknown

from world import dist, rank, torch

dist.recv(torch.ones(8), (rank - 1) % 3)
dist.send(torch.ones(8), (rank + 1) % 3)
