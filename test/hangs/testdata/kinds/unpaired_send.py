"""The middle stage of a pipeline leaves out its receive and its send (pytorch/pytorch#113281)."""

# culprit: 1

from world import dist, rank, torch

if rank == 2:
    dist.send(torch.ones(8), 1)
elif rank == 0:
    dist.recv(torch.ones(8), 1)
dist.barrier()  # HERE
