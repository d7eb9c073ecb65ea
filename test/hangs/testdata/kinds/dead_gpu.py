"""Rank 1's GPU stalls after all have queued the collective. Nothing tells the ranks apart (pytorch/pytorch#85334)."""

# culprit: unknown
# ends: by a time-out

import time

import gpu

gpu.start_watchdog()
gpu.sum_gradients().item()
gpu.collective("ALLREDUCE", type("Stalled", (), {"wait": lambda: time.sleep(600)})).item()
