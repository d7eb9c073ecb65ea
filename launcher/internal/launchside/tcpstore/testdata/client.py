"""Puts the same seeded requests to PyTorch's own server and to the one at a given port."""

import random
import sys
import threading
from datetime import timedelta

import torch
from torch.distributed import TCPStore

PATIENCE = timedelta(seconds=60)
BRIEF = timedelta(milliseconds=20)


def connect(port):
    return TCPStore("127.0.0.1", port, is_master=False, timeout=PATIENCE)


def attempt(call, *args):
    try:
        return call(*args)
    except RuntimeError as error:
        return type(error).__name__


def alone(store):
    r = random.Random(1)

    def key():
        return r.choice(["a", "b", "c", "", "é/" * 500])

    def value():
        return r.choice(["", "x", "y", "\0\n", "z" * 100_000])

    def get(keys):
        return store.check(keys) and (store.multi_get(keys), store.get(keys[0]))

    requests = {
        "set": lambda: store.set(key(), value()),
        "get": lambda: get([key(), key()]),
        "add": lambda: (store.add("n", r.randint(-(2**40), 2**40)), store.get("n")),
        "append": lambda: store.append(key(), value()),
        "compare_set": lambda: store.compare_set(key(), value(), value()),
        "delete_key": lambda: store.delete_key(key()),
        "multi_set": lambda: store.multi_set([key(), key()], [value(), value()]),
        "num_keys": store.num_keys,
        "list_keys": lambda: sorted(store.list_keys()),
        "queue_push": lambda: store.queue_push("q" + key(), value()),
        "queue_len": lambda: store.queue_len("q" + key()),
        "queue_pop": lambda: store.queue_pop("q" + key(), False),
    }
    names = [name for name in requests if hasattr(store, name)]
    for name in r.choices(names, k=1500):
        yield name, attempt(requests[name])
    yield "a wait that runs out", attempt(store.wait, ["never"], BRIEF)
    if hasattr(store, "barrier"):
        yield "a barrier that runs out", attempt(store.barrier, "lonely", 2, BRIEF)
    yield "the next request", store.add("after", 1)


def together(port):
    seen = {}

    def rank(n):
        store = connect(port)
        store.set(f"rank{n}", str(n))
        store.wait([f"rank{i}" for i in range(4)])
        seen[n] = [store.get(f"rank{(n + 1) % 4}")]
        if hasattr(store, "barrier"):
            store.add("arrived", 1)
            store.barrier("all", 4)
            seen[n].append(store.get("arrived"))
        if hasattr(store, "queue_pop") and n < 2:
            store.queue_push(f"to{1 - n}", str(n))
            seen[n].append(store.queue_pop(f"to{n}"))

    threads = [threading.Thread(target=rank, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 4, seen
    return seen


own = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
port = int(sys.argv[1])
for want, got in zip(alone(connect(own.port)), alone(connect(port))):
    assert want == got, f"want {want!r:.200}, got {got!r:.200}"
assert together(own.port) == together(port)
print(torch.__version__)
