import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([[rank + 1.0]])).sum().backward()
print(f"rank {rank} of {dist.get_world_size()}: mean {model.module.weight.grad.item()}")
dist.destroy_process_group()
