"""A job with no checkpoint code. It does 40 steps for each file /data/gate-N that is there.

With "text" it appends to out.txt, and with "sound" it prints raw audio. A number is MiB of ballast.
"""
import math
import os
import random
import struct
import sys
import time

mode, ballast = sys.argv[1], os.urandom(1 << 20) * int((sys.argv + [0])[2])
rng, total = random.Random(os.environ["SEED"]), 0
out = open("out.txt", "a") if mode == "text" else sys.stdout.buffer
for stage in range(1, 5):
    while not os.path.exists(f"/data/gate-{stage}"):
        time.sleep(0.2)
    for step in range(40):
        total += rng.randrange(1000)
        if mode == "text":
            out.write(f"{stage} {step} {total} {sys.prefix}\n")
        else:
            out.write(struct.pack("<1000h", *(int(9000 * math.sin(i * (total % 97) / 300)) for i in range(1000))))
    out.flush()
    with open("stage", "w") as f:
        f.write(str(stage))
