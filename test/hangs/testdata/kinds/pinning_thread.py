"""A new epoch waits for the last one's pinning thread, whose queue is full (Rikorose/DeepFilterNet#236)."""

# culprit: 1

import queue
import threading

import gpu
from world import rank

pinned = queue.Queue(2)


def pin(count):
    for index in range(count):
        pinned.put(index)  # HERE


thread = threading.Thread(target=pin, args=[3 if rank == 1 else 2])
thread.start()
thread.join()  # HERE
assert not gpu.sum_gradients()
