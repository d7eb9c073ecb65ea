"""On rank 1 a background thread's collective overtakes the barrier (KempnerInstitute/KempnerForge#104)."""

# culprit: 1

import threading
import time

from world import dist, rank, torch


def write_plan():
    time.sleep(0 if rank == 1 else 1)
    dist.all_gather([torch.ones(8) for _ in range(3)], torch.ones(8))  # HERE


threading.Thread(target=write_plan).start()
time.sleep(0.5)
dist.barrier()
