"""A Lightning job that saves when spot-agent asks, and resumes from there.

Run it as `python3 train.py [FOLDER [STEPS [SAVE_EVERY]]]`, with the recipe in lightning.yaml.
The four numbered parts are those to copy.
"""

import sys

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader


class Curve(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(16, 2))

    def training_step(self, x, _):
        # 1. Lightning does not save the random state, so a resumed run would draw other dropout.
        torch.manual_seed(self.global_step)
        print(f"step {self.global_step + 1}", flush=True)
        return (self.layers(x) - x[:, :2].sin()).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def main(folder="/srv/lightning", steps=1_000_000, save_every=1000):
    pl.seed_everything(0)
    # 2. Save on SIGTERM, and now and then too: a VM can also fail with no notice.
    callbacks = [OnExceptionCheckpoint(folder), ModelCheckpoint(folder, every_n_train_steps=int(save_every), save_last=True)]
    trainer = pl.Trainer(max_steps=int(steps), callbacks=callbacks, logger=False, enable_progress_bar=False)

    # 3. This loader's place is saved too. A plain DataLoader would begin its epoch's data again.
    loader = StatefulDataLoader(torch.rand(1200, 4), batch_size=8, shuffle=True, num_workers=2)

    # 4. "last" is the newer of the two callbacks' files, or a fresh start if there is none.
    model = Curve()
    trainer.fit(model, loader, ckpt_path="last")
    print("finished with", {name: weights.tolist() for name, weights in model.state_dict().items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
