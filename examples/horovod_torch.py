"""Horovod with PyTorch, on CPUs: gorun -np 8 -H a:4,b:4 python horovod_torch.py

It runs on whichever controller Horovod was built with, Gloo or MPI.
"""

import hashlib

import horovod.torch as hvd
import torch

STEPS = 50


def main() -> None:
    hvd.init()
    torch.manual_seed(hvd.rank())  # each rank draws its own points
    model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.Adam(model.parameters(), lr=0.05), model.named_parameters()
    )

    for step in range(1, STEPS + 1):
        points = torch.rand(64, 2) * 2 - 1
        inside = (points.norm(dim=1, keepdim=True) < 0.8).float()
        optimizer.zero_grad()
        loss = torch.nn.BCEWithLogitsLoss()(model(points), inside)
        loss.backward()
        optimizer.step()
        if hvd.rank() == 0 and step % 10 == 0:
            print(f"step {step:3}: loss {loss.item():.3f}", flush=True)

    weights = [parameter.tolist() for parameter in model.parameters()]
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:12]
    print(f"rank {hvd.rank()} of {hvd.size()}: weights {digest}")


if __name__ == "__main__":
    main()
