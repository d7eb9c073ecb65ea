"""Data-parallel training in plain Python: gorun -np 4 python3 train.py

A small neural network learns which points lie inside a circle. Each rank
computes the gradient on its own share of the points, and all ranks apply the
mean. They find each other through RANK, WORLD_SIZE, MASTER_ADDR and
MASTER_PORT, as PyTorch does. Given a file's name, rank 0 saves the weights there.
"""

from __future__ import annotations

import hashlib
import math
import os
import random
import socket
import struct
import sys
import time

POINTS, HIDDEN, STEPS = 256, 8, 200
LEARNING_RATE, MOMENTUM = 0.5, 0.9


class Group:
    """The ranks of a job, each connected to rank 0."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", "0"))
        self.size = int(os.environ.get("WORLD_SIZE", "1"))
        self.peers: list[socket.socket] = []
        if self.size == 1:
            return
        master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if self.rank == 0:
            family = socket.getaddrinfo(*master)[0][0]
            with socket.create_server(master, family=family, backlog=self.size) as server:
                self.peers = [server.accept()[0] for _ in range(self.size - 1)]
        else:
            self.peers = [connect(master)]

    def sum(self, values: list[float]) -> list[float]:
        """Add up all ranks' values, and give every rank the result."""
        layout = struct.Struct(f"!{len(values)}d")
        if self.rank != 0:
            self.peers[0].sendall(layout.pack(*values))
            return receive(self.peers[0], layout)
        shares = [values] + [receive(peer, layout) for peer in self.peers]
        total = [math.fsum(column) for column in zip(*shares)]
        for peer in self.peers:
            peer.sendall(layout.pack(*total))
        return total


def connect(address: tuple[str, int]) -> socket.socket:
    """Connect to rank 0, which may not be listening yet."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def receive(peer: socket.socket, layout: struct.Struct) -> list[float]:
    data = peer.recv(layout.size, socket.MSG_WAITALL)
    if len(data) < layout.size:
        raise ConnectionError("another rank has left the job")
    return list(layout.unpack(data))


def backpropagate(weights: list[float], points: list[tuple[float, float]]) -> list[float]:
    """Return the points' summed gradient, then their loss and the number right.

    Each hidden unit has four weights: for x, y, its bias and its output. The
    last weight is the output's bias.
    """
    gradient, loss, right = [0.0] * len(weights), 0.0, 0
    units = range(0, 4 * HIDDEN, 4)
    for x, y in points:
        inside = x * x + y * y < 0.6
        hidden = [math.tanh(weights[u] * x + weights[u + 1] * y + weights[u + 2]) for u in units]
        logit = weights[-1] + sum(weights[u + 3] * h for u, h in zip(units, hidden))
        loss += math.log1p(math.exp(-logit if inside else logit))
        right += (logit > 0) == inside
        error = 1 / (1 + math.exp(-logit)) - inside
        gradient[-1] += error
        for u, h in zip(units, hidden):
            back = error * weights[u + 3] * (1 - h * h)
            gradient[u] += back * x
            gradient[u + 1] += back * y
            gradient[u + 2] += back
            gradient[u + 3] += error * h
    return [*gradient, loss, right]


def main() -> None:
    group = Group()
    rng = random.Random(0)  # every rank draws the same points and first weights
    points = [(rng.uniform(-1, 1), rng.uniform(-1, 1)) for _ in range(POINTS)]
    weights = [rng.gauss(0, 1) for _ in range(4 * HIDDEN + 1)]
    velocity = [0.0] * len(weights)
    share = points[group.rank :: group.size]

    for step in range(STEPS + 1):
        totals = group.sum(backpropagate(weights, share))
        *gradient, loss, accuracy = (total / POINTS for total in totals)
        velocity = [MOMENTUM * v + g for v, g in zip(velocity, gradient)]
        weights = [w - LEARNING_RATE * v for w, v in zip(weights, velocity)]
        if group.rank == 0 and step % 50 == 0:
            print(f"step {step:3}: loss {loss:.3f}, accuracy {accuracy:.0%}", flush=True)

    if group.rank == 0 and len(sys.argv) > 1:
        with open(sys.argv[1], "w") as checkpoint:
            checkpoint.write(repr(weights))
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:12]
    print(f"rank {group.rank} of {group.size}: weights {digest}")


if __name__ == "__main__":
    main()
