"""A rank of a generated job. It acts as $PLAN says, and writes down what happens to it."""

import json
import os
import signal
import socket
import struct
import sys
import time

env = os.environ
plan = json.loads(env["PLAN"])
rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
attempt = int(env["TORCHELASTIC_RESTART_COUNT"])


def note(what, value):
    with open(f"{env['NOTES']}/{attempt}.{rank}", "a") as file:
        print(what, json.dumps(value), file=file)


def mark(name):
    open(f"{env['MARKS']}/{name}.{attempt}.{rank}", "w").close()


def await_mark(name, ranks):
    while not all(os.path.exists(f"{env['MARKS']}/{name}.{attempt}.{r}") for r in ranks):
        time.sleep(0.01)


class BareClient:
    """Makes two of the real client's requests, without the seconds that importing it takes."""

    def __init__(self):
        # One try: a store that does not listen yet is a difference.
        self.socket = socket.create_connection((env["MASTER_ADDR"], int(env["MASTER_PORT"])))
        self.socket.sendall(struct.pack("=BI", 0, 0x3C85F7CE))

    def add(self, key, amount):
        self.socket.sendall(struct.pack(f"=BQ{len(key)}sq", 4, len(key), key.encode(), amount))
        return struct.unpack("=q", self.socket.recv(8, socket.MSG_WAITALL))[0]

    def wait(self, keys):
        self.socket.sendall(
            struct.pack("=BQ", 6, len(keys)) + b"".join(struct.pack("=Q", len(k)) + k.encode() for k in keys)
        )
        assert self.socket.recv(1) == b"\0"


def caught(number, _):
    note("caught", signal.Signals(number).name)
    os._exit(0)


for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT:
    signal.signal(number, caught if plan["catches"] else signal.SIG_DFL)
signal.alarm(120)
note("arguments", sys.argv[1:])
for name in sorted(env):
    if name not in plan["unseen"] and not name.startswith(("GORUN_", "KMP_", "__KMP_")):
        note(name, env[name])
os.write(1, f"said out {rank} {attempt}\n".encode())
os.write(2, f"said err {rank} {attempt}\n".encode())

if plan["store"]:
    if plan["store"] == "real":
        from torch.distributed import rendezvous

        store = next(rendezvous("env://"))[0]
    else:
        store = BareClient()
    # torchrun keeps one store for all attempts.
    store.add(f"sum{attempt}", rank + 1)
    store.add(f"added{attempt}.{rank}", 1)
    store.wait([f"added{attempt}.{r}" for r in range(size)])
    note("sum", store.add(f"sum{attempt}", 0))

fails = attempt < plan["failures"]
early = [r for r in plan["early"] if r < size and not (fails and r == plan["culprit"] % size)]
if rank in early:
    mark("ready")
    sys.exit()
await_mark("ready", early)
time.sleep(0.3 if early else 0)  # They have yet to exit.
if plan["store"]:
    note("sum after others have left", store.add(f"sum{attempt}", 0))
mark("ready")
if fails and rank == plan["culprit"] % size:
    await_mark("ready", range(size))
    time.sleep(0.1)
    if plan["status"] < 0:
        os.kill(os.getpid(), -plan["status"])
    sys.exit(plan["status"])
if fails or plan["signal"]:
    time.sleep(100)
note("finished", True)
