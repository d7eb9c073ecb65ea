"""Closing a prefetcher joins a thread that is blocked on its source (google/grain#1373)."""

# culprit: 2

import queue
import threading

from world import dist, rank

source = queue.Queue()
producer = threading.Thread(target=source.get)
producer.start()
if rank != 2:
    source.put(None)
producer.join()  # HERE
dist.barrier()
