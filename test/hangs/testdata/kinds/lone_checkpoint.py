"""Only rank 0 makes a call that gathers every rank's shard (deepspeedai/DeepSpeed#801)."""

# culprit: 0

from world import dist, rank, torch


def save_checkpoint():
    dist.all_gather([torch.ones(8) for _ in range(3)], torch.ones(8))  # HERE


for step in range(9):
    dist.all_reduce(torch.ones(8))
    if step == 5 and rank == 0:
        save_checkpoint()
