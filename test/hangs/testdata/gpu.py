"""An imitation of an asynchronous GPU and of NCCL's watchdog, on top of Gloo.

A collective returns once it is queued. The rank runs on until it needs a value, and then
spins in C, with no Python frame, until all its earlier work is done. A peer's death goes
unnoticed. The watchdog's lines have the shape of PyTorch 2.8's in public logs. NCCL's own
counts (RAS) are not imitated, so this is a job with an NCCL older than 2.24.
"""

import ctypes
import functools
import mmap
import os
import queue
import resource
import sys
import threading
import time

from world import dist, rank, torch

# A process that has opened a GPU has the driver's device in its memory map.
os.makedirs("dev", exist_ok=True)
with open("dev/nvidiactl", "a+b") as device:
    device.truncate(1)
    registers = mmap.mmap(device.fileno(), 1)

libc = ctypes.CDLL(None)
stream = queue.Queue()
enqueued = completed = 0
# The name and the starting time of the collective that the stream is in.
running = None


def spinner(lock, returns):
    """Returns a callable that takes the lock, and ignores its arguments as C does."""
    return functools.partial(ctypes.CFUNCTYPE(returns)(("pthread_spin_lock", libc)), lock)


def held_lock():
    lock = ctypes.pointer(ctypes.c_int())
    libc.pthread_spin_init(lock, 0)
    libc.pthread_spin_lock(lock)
    return lock


def launch(work, operation=None):
    """Queues work, and returns a tensor whose value can be asked for once."""
    lock = held_lock()
    stream.put((work, operation, lock))
    waits = {"item": ctypes.c_int, "to": ctypes.c_int, "__float__": ctypes.c_double, "__bool__": ctypes.c_bool}
    return type("Tensor", (), {name: staticmethod(spinner(lock, returns)) for name, returns in waits.items()})()


def kernel(seconds=0.01):
    return launch(functools.partial(time.sleep, seconds))


def collective(operation, work):
    global enqueued
    enqueued += 1
    return launch(work.wait, operation)


def run_stream():
    global completed, running
    while True:
        work, operation, lock = stream.get()
        running = operation and (operation, time.monotonic())
        try:
            work()
        except RuntimeError:
            return
        running = None
        completed += operation is not None
        libc.pthread_spin_unlock(lock)


# These are not named as collectives are, or gorun would know a wait by the line that launches it.
def sum_gradients():
    return collective("ALLREDUCE", dist.all_reduce(torch.ones(8), async_op=True))


def collect_shards():
    return collective("ALLGATHER", dist.all_gather([torch.ones(8) for _ in range(3)], torch.ones(8), async_op=True))


def share_state():
    return collective("BROADCAST", dist.broadcast(torch.ones(8), 0, async_op=True))


def log(text):
    os.write(2, f"[rank{rank}]:[E101 12:00:00.000000000 ProcessGroupNCCL.cpp:685] {text}\n".encode())


def watch(seconds):
    group, told = f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}]", False
    while not (late := running) or time.monotonic() - late[1] < seconds:
        time.sleep(0.1)
        if not told and os.path.exists("dump-signal"):
            told = True
            log(f"{group} Observed flight recorder dump signal from another rank via TCPStore.")
            log(dump_message(group, " rank " + os.readlink("dump-signal")))
    error = (
        f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={completed + 1}, "
        f"OpType={late[0]}, NumelIn=8, NumelOut=8, Timeout(ms)={seconds}000) ran for {seconds}013 milliseconds "
        "before timing out."
    )
    log(error)
    log(
        f"{group}  failure detected by watchdog at work sequence id: {completed + 1} "
        f"PG status: last enqueued work: {enqueued}, last completed work: {completed}"
    )
    try:
        open(str(rank), "w").close()
        os.symlink(str(rank), "dump-signal")
        log(dump_message(group, "this local rank"))
    except FileExistsError:
        pass
    time.sleep(1)  # PyTorch gives the others a minute to dump.
    frames = "".join(f"frame #{n}: <unknown function> + 0x{n}c53 (0x7f10 in libtorch_cuda.so)\n" for n in range(6))
    sys.stderr.write(
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        f"  what():  {group} Process group watchdog thread terminated with exception: {error}\n"
        + 2 * f"Exception raised from checkTimeout at ProcessGroupNCCL.cpp:688 (most recent call first):\n{frames}\n"
    )
    sys.stderr.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def dump_message(group, source):
    return (
        f"{group} Received a dump signal due to a collective timeout from {source} and we will try our best to dump "
        f"the debug info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}."
    )


def start_watchdog(seconds=4):
    threading.Thread(target=watch, args=(seconds,), daemon=True).start()


# NCCL's shutdown waits for the peers, and in these kinds they never come.
dist.ProcessGroup.shutdown = staticmethod(spinner(held_lock(), ctypes.c_int))
threading.Thread(target=run_stream, daemon=True).start()
