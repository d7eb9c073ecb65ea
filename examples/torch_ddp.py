"""PyTorch's DistributedDataParallel, on CPUs, resuming from a checkpoint.

    gorun -np 8 -H a:4,b:4,spare:4 --max-restarts 3 python torch_ddp.py --checkpoint model.pt

All hosts must see the checkpoint's directory.
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw this rank's points for a step. The label is 1 inside a circle."""
    seed = step * dist.get_world_size() + dist.get_rank()
    points = torch.rand(64, 2, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    return points, (points.square().sum(1, keepdim=True) < 0.6).float()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network with PyTorch.")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoint", help="the file to save to and resume from")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)  # the ranks start apart; DDP gives them rank 0's weights
    network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.05)

    done = 0
    if args.checkpoint and os.path.exists(args.checkpoint):
        saved = torch.load(args.checkpoint, weights_only=True)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
        if rank == 0:
            print(f"resuming after step {done}", flush=True)
    model = torch.nn.parallel.DistributedDataParallel(network)

    for step in range(done + 1, args.steps + 1):
        points, labels = batch(step)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(points), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step:3}: loss {loss.item():.3f}", flush=True)
            if args.checkpoint:
                # Write, then rename, so that a crash never leaves half a file.
                state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({**state, "step": step}, args.checkpoint + ".new")
                os.replace(args.checkpoint + ".new", args.checkpoint)

    weights = torch.nn.utils.parameters_to_vector(network.parameters()).tolist()
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:12]
    print(f"rank {rank} of {dist.get_world_size()}: weights {digest}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
