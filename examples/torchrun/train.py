"""A sharded training loop that saves when spot-agent asks, and resumes from there.

Run it as `torchrun --nproc-per-node 2 train.py [FOLDER [STEPS [SAVE_EVERY]]]`,
with the recipe in torchrun.yaml. The four numbered parts are those to copy.
"""

import shutil
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard


def whole_saves(folder):
    """Lists them oldest first. A save is whole once it has .metadata, which comes last."""
    saves = (metadata.parent for metadata in folder.glob("step-*/.metadata"))
    return sorted(saves, key=lambda save: int(save.name.removeprefix("step-")))


def main(folder="/srv/torchrun", steps=1_000_000, save_every=1000):
    folder, steps, save_every = Path(folder), int(steps), int(save_every)

    # 1. The signal only leaves a mark: in the middle of a step the state is not whole.
    asked = []
    signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (ranks,)))
    optimizer = torch.optim.AdamW(model.parameters())

    def state(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    # 2. Carry on from the newest whole save, if there is one.
    step = 0
    if saves := whole_saves(folder):
        saved = state(step)
        dcp.load(saved, checkpoint_id=saves[-1])
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
        step = saved["step"]

    while step < steps:
        step += 1
        torch.manual_seed(step * ranks + rank)  # so that a resumed run draws the same batches and dropout
        x = torch.rand(8, 4)
        (model(x) - x[:, :2].sin()).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"step {step}", flush=True)

        # 3. The ranks hear the signal at different moments, and must all save at one step.
        any_asked = torch.tensor(len(asked))
        dist.all_reduce(any_asked, dist.ReduceOp.MAX)

        # 4. Each save has a new folder, and an old one goes only once that is whole.
        if any_asked or step % save_every == 0 or step == steps:
            asked.clear()
            dcp.save(state(step), checkpoint_id=folder / f"step-{step}")
            if rank == 0:
                for old in whole_saves(folder)[:-2]:
                    shutil.rmtree(old)

    weights = {name: shard.full_tensor().tolist() for name, shard in model.state_dict().items()}
    if rank == 0:
        print(f"finished with {weights}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
