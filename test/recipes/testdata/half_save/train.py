"""`train.py hangs|dies SCRIPT ARGUMENT...` runs a Trainer job whose third save never ends."""

import os
import runpy
import signal
import sys
import time

from transformers import Trainer

fate, sys.argv = sys.argv[1], sys.argv[2:]
save_optimizer = Trainer._save_optimizer_and_scheduler


def save_optimizer_twice(trainer, folder):
    if trainer.state.global_step < 3 * trainer.args.save_steps:
        return save_optimizer(trainer, folder)
    with open(os.path.join(folder, "optimizer.pt"), "wb", buffering=0) as file:
        file.write(b"PK")
        print("half way", flush=True)
        if fate == "dies":
            os.killpg(0, signal.SIGKILL)
        time.sleep(3600)


Trainer._save_optimizer_and_scheduler = save_optimizer_twice
runpy.run_path(sys.argv[0], run_name="__main__")
