"""A prefetching thread dies of an error, and its queue stays empty (RadarML/red-rover#23)."""

# culprit: 1

import queue
import threading

import gpu
from world import rank


def prefetch():
    for index in range(9):
        batches.put(1 / (5 - index) if rank == 1 else index)


batches = queue.Queue(2)
threading.Thread(target=prefetch, daemon=True).start()
for _ in range(9):
    batches.get()  # HERE
    print("loss", float(gpu.sum_gradients()))
