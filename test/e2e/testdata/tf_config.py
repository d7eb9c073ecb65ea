"""Meets the other workers at the addresses in TF_CONFIG, and prints it."""

import json
import os
import socket
import time

config = json.loads(os.environ["TF_CONFIG"])
workers = []
for worker in config["cluster"]["worker"]:
    host, _, port = worker.rpartition(":")
    workers.append((host, int(port)))

with socket.create_server(workers[config["task"]["index"]]) as server:
    for address in workers:
        while True:
            try:
                socket.create_connection(address).close()
                break
            except ConnectionRefusedError:
                time.sleep(0.02)
    for _ in workers:
        server.accept()[0].close()
print(json.dumps(config))
