"""Runs a training script under a seeded series of faults, one in each attempt.

The host named bad always has a hardware fault. A lost host is the test's doing.
"""

import os
import random
import runpy
import signal
import socket
import sys

import torch

seed, attempt = int(sys.argv[1]), int(os.environ["GORUN_RESTART_COUNT"])
faults = ["kill", "lose", "kill"]
random.Random(seed).shuffle(faults)
draw = random.Random(seed * 100 + attempt)
victim, countdown = draw.randrange(int(os.environ["WORLD_SIZE"])), draw.randrange(11, 25)
host = socket.gethostname()
backward = torch.Tensor.backward


def backward_or_fail(self):
    global countdown
    if host == "bad":
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    countdown -= 1
    if countdown == 0 and 0 < attempt <= len(faults):
        # Rank 0's host is not lost, as under Slurm it runs gorun itself.
        if faults[attempt - 1] == "lose" and os.environ["RANK"] == "1":
            print(f"crash {host} now", flush=True)
            signal.pause()
        elif faults[attempt - 1] == "kill" and os.environ["RANK"] == str(victim):
            os.kill(os.getpid(), signal.SIGKILL)
    backward(self)


torch.Tensor.backward = backward_or_fail
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
