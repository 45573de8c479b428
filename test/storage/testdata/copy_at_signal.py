"""Saves at SIGUSR1, by copying FILEs into FOLDER one after another, evenly over SECONDS.

Usage: copy_at_signal.py FOLDER SECONDS in-place|renamed FILE...

It prints "ready", and then the clock in nanoseconds at the signal and at the end of the save.
"""

import os
import signal
import sys
import time

PIECE = 1 << 20

folder, seconds, manner, *sources = sys.argv[1:]
seconds_per_byte = float(seconds) / sum(map(os.path.getsize, sources))


def save(*_):
    print(time.time_ns(), flush=True)
    due = time.monotonic()
    os.makedirs(folder, exist_ok=True)
    for source in sources:
        final = os.path.join(folder, os.path.basename(source))
        draft = final + ".tmp" if manner == "renamed" else final
        with open(source, "rb") as original, open(draft, "wb", buffering=0) as copy:
            while piece := original.read(PIECE):
                due += len(piece) * seconds_per_byte
                time.sleep(max(0, due - time.monotonic()))
                copy.write(piece)
        if draft != final:
            os.rename(draft, final)
    print(time.time_ns(), flush=True)


signal.signal(signal.SIGUSR1, save)
print("ready", flush=True)
while True:
    time.sleep(3600)
