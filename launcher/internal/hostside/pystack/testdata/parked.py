"""Parks threads in frames of many kinds, and prints Python's own account of them.

Then the main thread takes the GIL into a C call that never returns.
"""

import asyncio
import ctypes
import json
import os
import sys
import threading

never = threading.Lock()
never.acquire()
arrived = threading.Semaphore(0)


def park():
    arrived.release(); never.acquire()  # noqa: E702  # fmt: skip


def generator():
    yield [park() for _ in range(1)]


async def coroutine():
    park()


class Größe:
    def __init__(self):
        self.読む()

    def 読む(self):
        sorted(
            [1],
            key=lambda _: park(),
        )


def backwards():
    for i in range(3000):  # enough for the bytecode to be specialised
        try:
            raise ValueError
        except ValueError:
            while i == 2999:
                park()


def deep(n):
    return deep(n - 1) if n else park()


# Long jumps in the line table, and a name that needs four bytes to a character.
far = compile("def f():\n" + " x = [1, 2]\n" * 300 + "\n" * 5000 + " park()\nf()", "/far/\U0001f600.py", "exec")
targets = [
    lambda: next(generator()),
    lambda: asyncio.run(coroutine()),
    Größe,
    backwards,
    lambda: deep(100),
    lambda: exec(far, globals()),
]


def account(frame):
    frames = []
    while frame:
        frames.append({"function": frame.f_code.co_name, "file": frame.f_code.co_filename, "line": frame.f_lineno})
        frame = frame.f_back
    return frames


def main():
    threads = [threading.Thread(target=target, daemon=True) for target in targets]
    for thread in threads:
        thread.start()
        arrived.acquire()
    while any(sys._current_frames()[t.ident].f_code is not park.__code__ for t in threads):
        os.sched_yield()
    stacks = {t.native_id: account(sys._current_frames()[t.ident]) for t in threads}
    pause = ctypes.PyDLL(None).pause
    print(json.dumps({os.getpid(): account(sys._getframe()), **stacks}), flush=True); pause()  # noqa: E702  # fmt: skip


main()
