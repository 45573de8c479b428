"""A training loop that saves when spot-agent asks, and resumes from there.

Run it as `python3 train.py [FOLDER [STEPS [SAVE_EVERY]]]`, with the recipe in python.yaml.
It fits a line, so that it needs no library. The three numbered parts are those to copy.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time


def load_batch(step):
    time.sleep(0.02)
    points = random.Random(step)
    return [(x, 3 * x + points.gauss(0, 0.1)) for x in (points.random() for _ in range(8))]


def main(folder="/srv/train", steps=100_000, save_every=10_000):
    steps, save_every = int(steps), int(save_every)
    os.makedirs(folder, exist_ok=True)
    checkpoint = os.path.join(folder, "checkpoint.json")
    loaders = multiprocessing.Pool(2)

    # 1. The signal only leaves a mark: in the middle of a step the state is not whole.
    # A threading.Event would not do, because its lock can deadlock a signal handler.
    asked = []
    signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))

    # 2. Carry on from the checkpoint, if there is one.
    state = {"step": 0, "weight": 0.0}
    if os.path.exists(checkpoint):
        with open(checkpoint) as file:
            state = json.load(file)
        print(f"resumed at step {state['step']}", flush=True)

    for batch in loaders.imap(load_batch, range(state["step"], steps)):
        state["weight"] -= 0.01 * sum((state["weight"] * x - y) * x for x, y in batch)
        state["step"] += 1
        print(f"step {state['step']} weight {state['weight']}", flush=True)

        # 3. Save under another name and rename, so that a power cut leaves a whole file.
        # Save now and then too: a VM can also fail with no notice.
        if asked or state["step"] % save_every == 0 or state["step"] == steps:
            asked.clear()
            with open(checkpoint + ".tmp", "w") as file:
                json.dump(state, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(checkpoint + ".tmp", checkpoint)
            print(f"saved at step {state['step']}", flush=True)

    print(f"finished with {state['weight']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
