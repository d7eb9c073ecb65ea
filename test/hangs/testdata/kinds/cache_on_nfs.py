"""A pool's thread blocks on a file system while it writes a cache (tenstorrent/tt-metal#42404)."""

# culprit: 1

import concurrent.futures
import os

from world import dist, rank


def dump(path):
    with open(path, "w") as file:  # HERE
        file.write("weights")


os.mkfifo(f"stale{rank}")
with concurrent.futures.ThreadPoolExecutor(2) as pool:
    list(pool.map(dump, [f"cache{rank}", "stale1" if rank == 1 else os.devnull]))
dist.barrier()
