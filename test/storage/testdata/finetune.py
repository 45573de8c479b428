"""Trains the last tenth of a transformer for two steps, and saves it to DIR/STEP/model.pt."""

import pathlib
import sys

import torch

LAYERS, WIDTH = 20, 512

torch.manual_seed(1)
# nn.TransformerEncoder would copy one layer, and equal layers cost nothing to store.
model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(WIDTH, nhead=8) for _ in range(LAYERS)))
model[: LAYERS * 9 // 10].requires_grad_(False)
# Plain SGD keeps no tensors. Adam's two for each trained weight would be new bytes too.
optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)

losses = []
for step in (1, 2):
    inputs, wanted = torch.randn(2, 16, 32, WIDTH)
    loss = torch.nn.functional.mse_loss(model(inputs), wanted, reduction="none")
    optimizer.zero_grad()
    loss.mean().backward()
    optimizer.step()
    # Each sample's loss goes in the pickle at the file's head, so the tensors all move.
    losses += loss.mean(dim=(0, 2)).tolist()
    folder = pathlib.Path(sys.argv[1], str(step))
    folder.mkdir()
    torch.save(
        {"step": step, "losses": losses, "model": model.state_dict(), "optimizer": optimizer.state_dict()},
        folder / "model.pt",
    )
