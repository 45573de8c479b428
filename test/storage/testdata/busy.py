"""Keeps a folder busy in one way, and notes when it is held up.

Usage: busy.py run|check FOLDER wal|rollback|rest|logs|outputs MIB

MIB is the size of the database, for the first three. `run` answers each line of its input
with a line of JSON about the time since the last. `check` fails unless the job could carry
on from FOLDER, and prints how many steps it holds.
"""

import heapq
import itertools
import json
import os
import random
import sqlite3
import sys
import threading
import time

ROW_SIZE, TRANSFERS_PER_COMMIT = 1000, 10
SECONDS_PER_OUTPUT = 0.01

verb, folder, kind, mib = sys.argv[1:]
rows = int(mib) * 1024  # four to a page
os.chdir(folder)


def use_database():
    db = sqlite3.connect("bank.db")
    db.execute("PRAGMA journal_mode = " + ("DELETE" if kind == "rollback" else "WAL"))
    with db:
        db.execute("CREATE TABLE account (id INTEGER PRIMARY KEY, balance, filler)")
        db.execute("CREATE TABLE progress AS SELECT 0 AS steps")
        db.executemany("INSERT INTO account VALUES (?, 0, randomblob(?))", ((i, ROW_SIZE) for i in range(rows)))
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    while True:
        with db:
            for amount in (random.randrange(1, 1000) for _ in range(TRANSFERS_PER_COMMIT)):
                for change in (amount, -amount):
                    db.execute(
                        "UPDATE account SET balance = balance + ?, filler = randomblob(?) WHERE id = ?",
                        (change, ROW_SIZE, random.randrange(rows)),
                    )
            db.execute("UPDATE progress SET steps = steps + 1")
        yield
        if kind == "rest":
            threading.Event().wait()


def check_database():
    db = sqlite3.connect("file:bank.db?mode=rw", uri=True)
    expect("integrity_check", db.execute("PRAGMA integrity_check").fetchall(), [("ok",)])
    expect("the accounts and their sum", db.execute("SELECT count(*), sum(balance) FROM account").fetchone(), (rows, 0))
    return db.execute("SELECT steps FROM progress").fetchone()[0]


def write_logs():
    """Each step goes to two logs, of which only one has O_APPEND. An output is logged once it is in place."""
    first, second, tasks = open("first.log", "ab", 0), open("second.log", "wb", 0), open("tasks.log", "ab", 0)
    os.mkdir("out")
    due = time.monotonic()
    for step in itertools.count():
        line = b"%d\n" % step
        first.write(line)
        second.write(line)
        if kind == "outputs" and time.monotonic() > due:
            with open(f"out/{step}.tmp", "wb") as output:
                output.write(line * 100)
            os.rename(output.name, f"out/{step}")
            tasks.write(line)
            due = time.monotonic() + SECONDS_PER_OUTPUT
        yield


def whole_lines(name):
    with open(name, "rb") as log:
        return log.read().split(b"\n")[:-1]


def check_logs():
    first, second, tasks = map(whole_lines, ("first.log", "second.log", "tasks.log"))
    expect("the logs are at most a step apart", len(first) - len(second) in (0, 1), True)
    expect("the last step", int(second[-1]), len(second) - 1)
    expect("there are tasks", bool(tasks), kind == "outputs")
    for task in tasks:
        expect("an output", whole_lines(b"out/" + task), [task] * 100)
    return len(second)


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: {got}, want {want}")


def tick():
    before = time.monotonic_ns()
    while True:
        time.sleep(0.001)
        now = time.monotonic_ns()
        gaps.append(now - before)
        before = now


def count_switches(thread):
    with open(f"/proc/self/task/{thread.native_id}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("voluntary_ctxt_switches"))


def answer():
    # Nothing wakes this thread but a stop, however short. It then sleeps twice: in the stop, and after it.
    sleeper = start(threading.Event().wait)
    switches = 0
    for _ in sys.stdin:
        before, switches = switches, count_switches(sleeper)
        ticks = len(gaps)
        longest = heapq.nlargest(100, gaps[:ticks])
        del gaps[:ticks]
        print(json.dumps({"steps": steps, "stops": (switches - before + 1) // 2, "gaps": longest}), flush=True)


def start(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


work, check = (write_logs, check_logs) if kind in ("logs", "outputs") else (use_database, check_database)
if verb == "check":
    print(check())
else:
    steps, gaps = 0, []
    start(tick)
    start(answer)
    for _ in work():
        steps += 1
