"""Each rank fetches its input from an HTTP server, and counts itself in Redis."""

import os
import socket
import sys
import urllib.request

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
value = torch.tensor(float(urllib.request.urlopen(f"{sys.argv[1]}/input/{rank}").read()))
store = os.environ["GORUN_SERVICE_STORE_ADDR"], os.environ["GORUN_SERVICE_STORE_PORT"]
with socket.create_connection(store) as redis:
    redis.sendall(b"INCR ranks\r\n")
    count = torch.tensor(float(redis.recv(100).strip(b":\r\n")))
dist.all_reduce(value)
dist.all_reduce(count, dist.ReduceOp.MAX)
print(f"rank {rank} of {count.item():.0f}: mean {value.item() / dist.get_world_size()}")
dist.destroy_process_group()
