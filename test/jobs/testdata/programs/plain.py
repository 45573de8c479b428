"""Has no checkpoint code. Each further argument names something that it holds all the while, and uses at each step."""
import ctypes
import fcntl
import mmap
import multiprocessing
import os
import queue
import socket
import sqlite3
import sys
import tempfile
import threading
import time

from steps import put, steps


def double(n):
    return 2 * n


def threads():
    asks, answers = queue.Queue(), queue.Queue()
    threading.Thread(target=lambda: [answers.put(2 * asks.get()) for _ in iter(int, 1)], daemon=True).start()
    return lambda n: asks.put(n) or answers.get() == 2 * n


def pool(method):
    workers = multiprocessing.get_context(method).Pool(2)
    return lambda n: workers.map(double, [n, n]) == [2 * n, 2 * n]


def growing(f):
    def check(n):
        f.write(b"%d" % n)
        f.flush()
        return os.pread(f.fileno(), 9, 0) == b"12345"[:n]
    return check


def mapped(name):
    f = open(name, "w+b")
    f.truncate(4096)
    memory = mmap.mmap(f.fileno(), 4096)

    def check(n):
        memory[0] += 1
        return memory[0] == n
    return check


def system_v():
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.POINTER(ctypes.c_char)
    memory = libc.shmat(libc.shmget(0, 4096, 0o600), None, 0)

    def check(n):
        memory[0] = ord(memory[0]) + 1
        return ord(memory[0]) == n
    return check


def listening(family, address):
    server = socket.create_server(address, family=family)

    def check(n):
        with socket.socket(family) as client:
            client.connect(server.getsockname())
            server.accept()[0].close()
        return True
    return check


def inner_tcp():
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    other = server.accept()[0]
    return lambda n: client.send(b"x") and other.recv(1) == b"x"


def outer(family, address):
    client = socket.socket(family)
    client.connect(address)
    return lambda n: client.fileno() >= 0


def locked():
    f = open("lock", "w")
    fcntl.flock(f, fcntl.LOCK_EX)
    return lambda n: not f.closed and os.system("flock -n lock true") != 0


def database():
    db = sqlite3.connect("db", isolation_level=None)
    db.execute("pragma journal_mode=wal")
    db.execute("create table t(n)")
    return lambda n: db.execute("insert into t values (1)") and db.execute("select count(*) from t").fetchone()[0] == n


def watching():
    libc = ctypes.CDLL(None)
    os.mkdir("watched")
    fd = libc.inotify_init()
    libc.inotify_add_watch(fd, b"watched", 0x100)
    return lambda n: os.mkdir(f"watched/{n}") or str(n).encode() in os.read(fd, 99)


def named_pipe():
    os.mkfifo("pipe")
    fd = os.open("pipe", os.O_RDWR)
    return lambda n: os.write(fd, b"x") and os.read(fd, 1) == b"x"


def daemon():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            time.sleep(1000)
        os._exit(0)
    os.wait()
    return lambda n: True


def rewritten():
    def check(n):
        was = open("same-size").read() if n > 1 else "0"
        with open("same-size", "w") as f:
            f.write(str(n))
        return was == str(n - 1)
    return check


def library(path):
    value = ctypes.CDLL(path).value
    return lambda n: value() == 1


def reading(path):
    f = open(path, "rb", buffering=0)
    return lambda n: f.read(1) == b"%d" % n


def io_uring():
    ring = ctypes.CDLL(None).syscall(425, 4, ctypes.create_string_buffer(120))
    return lambda n: ring >= 0


def ballast(mebibytes):
    memory = bytearray(os.urandom(int(mebibytes) << 20))
    return lambda n: len(memory) > 0


HOLDINGS = {
    "threads": threads, "fork": lambda: pool("fork"), "spawn": lambda: pool("spawn"), "system-v": system_v, "flock": locked,
    "tmp": lambda: growing(tempfile.NamedTemporaryFile(dir="/tmp")), "shm": lambda: mapped("/dev/shm/counter"), "mmap": lambda: mapped("counter"),
    "deleted": lambda: growing(tempfile.TemporaryFile(dir=".")), "sqlite": database, "inotify": watching, "fifo": named_pipe,
    "tcp": lambda: listening(socket.AF_INET, ("127.0.0.1", 0)), "unix": lambda: listening(socket.AF_UNIX, "/tmp/socket"), "inner-tcp": inner_tcp,
    "outer-tcp": lambda port: outer(socket.AF_INET, ("127.0.0.1", int(port))), "outer-unix": lambda path: outer(socket.AF_UNIX, path),
    "daemon": daemon, "rewritten": rewritten, "library": library, "reading": reading, "ballast": ballast, "io_uring": io_uring,
    "writing": lambda path: growing(open(path, "w+b")),
}

if __name__ == "__main__":
    checks = {name: HOLDINGS[name.split("=")[0]](*name.split("=")[1:]) for name in sys.argv[2:]}
    print("start", flush=True)
    total = 0
    with open("out.txt", "a") as out:
        put("step", 0)
        for step in steps():
            for name, check in checks.items():
                assert check(step), name
            total += step
            out.write(f"{step} {total}\n")
            out.flush()
            print("step", step, flush=True)
