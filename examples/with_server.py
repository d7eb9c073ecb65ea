"""A trainer with a server beside it, in plain Python:

    gorun -np 2 --service 'weights=python3 with_server.py serve {host_addr} {weights.port}' \\
          python3 with_server.py train {weights.addr} {weights.port}

The server holds a line's slope and offset. Each rank fetches them, and sends back the
gradient on its own points. The server never exits by itself; gorun stops it after the ranks.
"""

from __future__ import annotations

import json
import os
import random
import socket
import sys

STEPS, LEARNING_RATE = 300, 0.2


def serve(address: tuple[str, int]) -> None:
    """Apply each caller's gradient, and answer with the weights."""
    weights = [0.0, 0.0]
    with socket.create_server(address, family=socket.getaddrinfo(*address)[0][0]) as server:
        print("serving the weights")
        while True:
            caller, _ = server.accept()
            with caller, caller.makefile() as lines:
                # gorun connects once to see that the port answers, and sends nothing.
                if line := lines.readline():
                    weights = [w - LEARNING_RATE * g for w, g in zip(weights, json.loads(line))]
                    caller.sendall(json.dumps(weights).encode())


def train(address: tuple[str, int]) -> None:
    """Learn y = 3x + 1. The server is ready, so no connection needs a second try."""
    points = random.Random(os.environ["RANK"])
    gradient = [0.0, 0.0]
    for _ in range(STEPS):
        with socket.create_connection(address) as server, server.makefile() as answer:
            server.sendall(json.dumps(gradient).encode() + b"\n")
            slope, offset = json.load(answer)
        x = points.uniform(-1, 1)
        error = slope * x + offset - (3 * x + 1)
        gradient = [error * x, error]
    print(f"y = {slope:.2f}x + {offset:.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("serve", "train"):
        sys.exit(__doc__)
    role, host, port = sys.argv[1:]
    (serve if role == "serve" else train)((host, int(port)))
