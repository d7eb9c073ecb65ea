"""Draws the bars that argv[1] names, and holds them until the file "go" exists."""

import os
import sys
import time

from tqdm import tqdm

rank = int(os.environ["RANK"])


def hold(refresh=lambda: None):
    while not os.path.exists("go"):
        refresh()
        time.sleep(0.05)


def steps(**options):
    with tqdm(total=30, desc=f"rank{rank}", mininterval=0, **options) as bar:
        for step in range(30):
            bar.set_postfix(loss=1 / (step + 1), accuracy=0.5, rate=1e-4)
            if step == 10:
                tqdm.write("a line")
            if step == 20:
                hold(bar.refresh)
            bar.update()


def nested():
    for epoch in tqdm(range(3), desc="outer", mininterval=0):
        for batch in tqdm(range(4), desc="inner", mininterval=0, leave=False):
            time.sleep(0.03)
            if (epoch, batch) == (1, 2):
                hold()


def rich():
    from rich.progress import Progress

    with Progress() as progress:
        tasks = [progress.add_task(name, total=10) for name in ("first", "second")]
        for step in range(10):
            if step == 5:
                progress.console.rule("half")
                hold()
            time.sleep(0.03)
            for task in tasks:
                progress.advance(task)


{
    "steps": lambda: steps(dynamic_ncols=True),
    "positions": lambda: steps(position=rank),
    "nested": nested,
    "rich": rich,
}[sys.argv[1]]()
