"""argv[1] is num_nodes."""

import sys

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return self.layer(torch.tensor([[self.global_rank + 1.0]])).sum()

    def on_after_backward(self):
        print(f"rank {self.global_rank} of {self.trainer.world_size}: mean {self.layer.weight.grad.item()}")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=1, num_nodes=int(sys.argv[1]), max_steps=1, barebones=True
)
trainer.fit(Model(), torch.utils.data.DataLoader(range(4)))
