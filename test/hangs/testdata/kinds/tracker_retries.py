"""Rank 0 retries its tracker's server for ever, and logs each try (EleutherAI/bergson#249)."""

# culprit: 0

import logging
import time

import gpu
from world import rank


def connect_tracker():
    while True:  # HERE
        logging.warning("network error, retrying")  # HERE
        time.sleep(0.5)  # HERE


if rank == 0:
    connect_tracker()
gpu.share_state().item()
