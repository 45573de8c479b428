"""Five steps, each of which waits for its gate. Its first argument is the folder of the gates."""
import os
import sys
import time


def put(name, text):
    with open(name + ".tmp", "w") as f:
        f.write(str(text))
    os.replace(name + ".tmp", name)


def steps(after=0, while_waiting=lambda: None):
    for step in range(after + 1, 6):
        while not os.path.exists(f"{sys.argv[1]}/{step}"):
            while_waiting()
            time.sleep(0.01)
        yield step
        put("step", step)
