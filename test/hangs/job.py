"""A small training job for PyTorch, Horovod or mpi4py, with faults to order.

    job.py FRAMEWORK DIRECTORY hangs KIND:RANK...
    job.py FRAMEWORK DIRECTORY slow RANK
    job.py FRAMEWORK DIRECTORY checkpoints SECONDS

A hang lasts until something is written to the FIFO DIRECTORY/release, so that one
job can suffer many. The line that gorun should name is marked "hang: KIND".
"""

import ctypes
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from typing import Any, Callable, Dict

framework, directory, mode, *orders = sys.argv[1:]
rank = int(os.environ["RANK"])
release = os.open(directory + "/release", os.O_RDWR)

if framework != "mpi4py":
    import torch

    torch.set_num_threads(1)
    model: Any = torch.nn.Linear(16, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if framework == "torch":
    import torch.distributed as dist

    dist.init_process_group("gloo")
    metrics = dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(model)
elif framework == "horovod":
    import horovod.torch as hvd

    hvd.init()
    optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
else:
    import numpy
    from mpi4py import MPI

    comm, metrics = MPI.COMM_WORLD, MPI.COMM_WORLD.Dup()


def train() -> None:
    if framework == "mpi4py":
        comm.Allreduce(MPI.IN_PLACE, numpy.ones(256))
        return
    optimizer.zero_grad()
    model(torch.ones(4, 16)).sum().backward()
    optimizer.step()


def average_loss() -> None:
    if framework == "torch":
        dist.all_reduce(torch.ones(1))
    elif framework == "horovod":
        hvd.allreduce(torch.ones(1), name="loss")
    else:
        comm.allreduce(1.0)


def end_epoch() -> None:
    if framework == "torch":
        dist.barrier(group=metrics)  # hang: skipped torch
    elif framework == "horovod":
        hvd.allreduce(torch.ones(1), name="epoch")  # hang: skipped horovod
    else:
        metrics.Barrier()  # hang: skipped mpi4py


def later(action: Callable[[], object]) -> None:
    """Runs an action in the background, once the hang is released."""

    def run() -> None:
        os.read(release, 1)
        action()

    threading.Thread(target=run).start()


def load_batch(index: int) -> int:
    if index == 1:
        announce()
        os.read(release, 1)  # hang: loader
    return index


class Batches:
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> int:
        return load_batch(index)


def stuck_loader() -> None:
    if framework == "mpi4py":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(load_batch, range(4))
    else:
        list(torch.utils.data.DataLoader(Batches(), num_workers=2, multiprocessing_context="fork"))


def hold_gil() -> None:
    read, buffer = ctypes.PyDLL(None).read, ctypes.create_string_buffer(1)
    announce()
    read(release, buffer, 1)  # hang: gil


def held_gil() -> None:
    if rank % 2:
        hold_gil()
    else:
        thread = threading.Thread(target=hold_gil)
        thread.start()
        while thread.is_alive():
            time.sleep(0.01)


def stopped() -> None:
    announce()
    os.kill(os.getpid(), signal.SIGSTOP)  # hang: stopped


def blocked_read() -> None:
    ours, theirs = socket.socketpair()
    later(theirs.close)
    announce()
    ours.recv(1)  # hang: read


def announce() -> None:
    os.write(1, b"arrived %d %d\n" % (rank, os.getpid()))


def heartbeat() -> None:
    while True:
        os.write(1, b"still alive\n")
        time.sleep(1)


def hangs() -> None:
    faults: Dict[str, Callable[[], None]]
    faults = {"loader": stuck_loader, "gil": held_gil, "stopped": stopped, "read": blocked_read}
    if rank == 0:
        threading.Thread(target=heartbeat, daemon=True).start()
    for order in orders:
        kind, victim = order.split(":")
        train()
        if rank == int(victim) and kind in faults:
            faults[kind]()
        else:
            announce()
        if kind != "skipped":
            train()
        if kind != "skipped" or rank != int(victim):
            average_loss()
        else:
            later(average_loss)
        end_epoch()


def prepare(seconds: float) -> None:
    time.sleep(seconds)  # slow


def slow() -> None:
    train()
    announce()
    while True:
        prepare(0.13 if rank == int(orders[0]) else 0.1)
        train()


def save_checkpoint(seconds: float) -> None:
    time.sleep(seconds)  # as on a file system that takes its time


def write_state(seconds: float) -> None:
    with open(directory + "/state", "wb", buffering=0) as file:
        for _ in range(int(seconds * 10)):
            file.write(bytes(100_000))
            time.sleep(0.1)


def evaluate(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(100_000))
        sorted(range(100_000))


def checkpoints() -> None:
    announce()
    for pause in (write_state, evaluate, save_checkpoint):
        for _ in range(20):
            prepare(0.1)
            train()
        if rank == 0:
            pause(float(orders[0]))
        end_epoch()


{"hangs": hangs, "slow": slow, "checkpoints": checkpoints}[mode]()
