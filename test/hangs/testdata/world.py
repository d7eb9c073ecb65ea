"""What every planted kind starts from: three ranks that have joined one Gloo group."""

import os
import socket

import torch
import torch.distributed as dist

torch.set_num_threads(1)
dist.init_process_group("gloo")
rank = dist.get_rank()
# A server that takes requests and never answers.
server, _its_end = socket.socketpair()
dist.barrier()
os.write(1, b"arrived %d %d\n" % (rank, os.getpid()))
