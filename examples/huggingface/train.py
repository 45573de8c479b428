"""A Trainer job that saves when spot-agent asks, and resumes from there.

Run it as `python3 train.py [FOLDER [STEPS [SAVE_EVERY]]]`, with the recipe in huggingface.yaml.
The four numbered parts are those to copy.
"""

import os
import sys

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


class Curve(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(16, 2))

    def forward(self, x):
        return {"loss": (self.layers(x) - x[:, :2].sin()).pow(2).mean()}


class EachStep(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        # 1. SIGTERM may save the random state of the middle of a step, which is then done again with other dropout.
        torch.manual_seed(state.global_step)

    def on_step_end(self, args, state, control, **kwargs):
        print(f"step {state.global_step}", flush=True)


def main(folder="/srv/huggingface", steps=1_000_000, save_every=1000):
    set_seed(0)
    # 2. Save on SIGTERM, and now and then too: a VM can also fail with no notice.
    arguments = TrainingArguments(
        output_dir=folder,
        enable_jit_checkpoint=True,
        save_steps=int(save_every),
        save_total_limit=2,
        max_steps=int(steps),
        lr_scheduler_type="inverse_sqrt",
        warmup_steps=10,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to="none",
    )
    model = Curve()
    trainer = Trainer(model, arguments, train_dataset=[{"x": x} for x in torch.rand(1200, 4)], callbacks=[EachStep])

    # 3. Carry on from the newest checkpoint. `True` would be an error while there is none.
    os.makedirs(folder, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))

    # 4. train() also returns after SIGTERM, when the job is not finished.
    if trainer.state.global_step >= trainer.state.max_steps:
        print("finished with", {name: weights.tolist() for name, weights in model.state_dict().items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
