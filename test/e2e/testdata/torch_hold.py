"""Runs a training script, and holds its first attempt still after one checkpoint."""

import os
import runpy
import signal
import sys

replace = os.replace


def replace_and_hold(source, target):
    replace(source, target)
    print("checkpoint saved", flush=True)
    while True:
        signal.pause()


if os.environ["GORUN_RESTART_COUNT"] == "0":
    os.replace = replace_and_hold
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
