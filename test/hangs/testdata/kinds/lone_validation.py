"""Only rank 0 validates, through DDP, which broadcasts its buffers (pytorch/pytorch#54059)."""

# culprit: 0

from world import dist, rank, torch


def validate():
    model.eval()
    return model(torch.randn(4, 8))  # HERE


model = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(8))
for _ in range(3):
    model(torch.randn(4, 8)).sum().backward()
if rank == 0:
    validate()
dist.barrier()
