"""A job that goes wrong on purpose: gorun -np 4 python3 faulty.py crash|hang

The ranks work in step. At step 3, rank 2 either raises an error or waits for a
batch that never comes. The other ranks then wait for it, as they would in an
all-reduce.
"""

from __future__ import annotations

import os
import queue
import socket
import sys
import threading
import time

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def load_batch(step: int, fault: str) -> None:
    if RANK == 2 and step == 3:
        if fault == "crash":
            raise ValueError("shard 17 is corrupt")
        queue.Queue[bytes]().get()


def train(group: socket.socket, fault: str) -> None:
    for step in range(5):
        load_batch(step, fault)
        group.sendall(b".")
        group.recv(1)  # returns once every rank has sent
        if RANK == 0:
            print(f"step {step}")


def serve() -> None:
    """Run in rank 0, and answer the ranks each time that all have sent a byte."""
    everyone = threading.Barrier(SIZE)

    def answer(peer: socket.socket) -> None:
        while peer.recv(1):
            everyone.wait()
            peer.sendall(b".")

    family = socket.getaddrinfo(*MASTER)[0][0]
    with socket.create_server(MASTER, family=family, backlog=SIZE) as server:
        for _ in range(SIZE):
            threading.Thread(target=answer, args=[server.accept()[0]]).start()


def join() -> socket.socket:
    """Connect to rank 0, which may not be listening yet."""
    while True:
        try:
            return socket.create_connection(MASTER)
        except ConnectionRefusedError:
            time.sleep(0.02)


if sys.argv[1:] not in (["crash"], ["hang"]) or SIZE < 3:
    sys.exit("usage: gorun -np 4 python3 faulty.py crash|hang")
if RANK == 0:
    threading.Thread(target=serve).start()
train(join(), sys.argv[1])
