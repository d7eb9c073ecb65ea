"""Only rank 0 logs a metric that Lightning synchronises (Lightning-AI/pytorch-lightning#8821)."""

# culprit: 0
# python: lightning

import lightning
from world import rank, torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], lr=0.1)

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def on_train_epoch_end(self):
        if rank == 0:
            self.log("epochs", 1.0, sync_dist=True)  # HERE


trainer = lightning.Trainer(accelerator="cpu", devices=3, strategy="ddp", max_epochs=3, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(12)))
