import argparse

import deepspeed
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, required=True)
args = parser.parse_args()

# On CPUs it would first compile this, which takes minutes.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
config = {
    "train_micro_batch_size_per_gpu": 1,
    "gradient_clipping": 0,
    "zero_optimization": {"stage": 1},
    "zero_allow_untested_optimizer": True,
}
engine, *_ = deepspeed.initialize(
    args=args, model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config
)
rank = torch.distributed.get_rank()
engine.backward(-engine(torch.tensor([[rank + 1.0]])).sum())
engine.step()
print(f"rank {rank} of {torch.distributed.get_world_size()}: mean {model.weight.item()}")
