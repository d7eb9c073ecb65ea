import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
rank = accelerator.process_index
model = accelerator.prepare(torch.nn.Linear(1, 1, bias=False))
accelerator.backward(model(torch.tensor([[rank + 1.0]])).sum())
print(f"rank {rank} of {accelerator.num_processes}: mean {next(model.parameters()).grad.item()}")
accelerator.end_training()
