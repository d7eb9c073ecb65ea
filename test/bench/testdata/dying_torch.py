"""Takes steps for ever. Rank 1 kills itself whenever the file "die" appears.

The times of the deaths, and of each attempt's first step, go to two other files.
"""

import os
import signal
import time

import torch
import torch.distributed as dist


def note(name):
    with open(name, "a") as file:
        print(time.time(), file=file)


def step():
    weights.grad = None
    (torch.rand(64, 32) @ weights).square().mean().backward()
    dist.all_reduce(weights.grad)
    weights.data -= 0.01 * weights.grad


dist.init_process_group("gloo")
weights = torch.ones(32, requires_grad=True)
step()
if dist.get_rank() == 0:
    note("steps")
while True:
    time.sleep(0.05)
    if dist.get_rank() == 1 and os.path.exists("die"):
        os.remove("die")
        note("deaths")
        os.kill(os.getpid(), signal.SIGKILL)
    step()
