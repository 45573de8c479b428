"""Saves on SIGUSR1 or when there is a file STOP. With "exit" it then exits with 0; with "often" it saves at each step."""
import json
import os
import signal
import sys

from steps import put, steps

asked, state = [], {"step": 0, "lines": []}
signal.signal(signal.SIGUSR1, lambda *_: asked.append(1))
if "SPOT_RESTORED" in os.environ:
    state = json.load(open(os.environ["SPOT_RESTORED"]))
print("start", os.environ["SPOT_RESTARTS"], "after", state["step"], flush=True)


def save():
    put(f"save-{state['step']}.json", json.dumps(state))


def answer():
    if asked or os.path.exists("STOP"):
        asked.clear()
        save()
        if "exit" in sys.argv:
            sys.exit(0)


put("step", state["step"])
for step in steps(state["step"], answer):
    state = {"step": step, "lines": state["lines"] + [f"{step} {step * (step + 1) // 2}"]}
    if "often" in sys.argv:
        save()
put("out.txt", "\n".join(state["lines"]))
