"""Lets gorun read PyTorch's Flight Recorder, for --trace-collectives.

Python imports this file at start-up. It does nothing until the program imports
torch.distributed, and then answers on a socket in this directory, from a thread.
"""

from __future__ import annotations

import _thread
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
# Only each group's latest collectives are sent.
LATEST = 64


def call_site(frames: list[dict]) -> str:
    """Returns the innermost frame of the user's own code, or else the outermost.

    Programs often wrap their collectives in a helper, so the frame's caller follows it.
    """
    own = [f for f in frames if "-packages/" not in f["filename"] and "/lib/python3" not in f["filename"]]
    return " from ".join(
        f"{frame['name']} ({os.path.basename(frame['filename'])}:{frame['line']})" for frame in own[:2] or frames[-1:]
    )


def hide_inductor() -> None:
    """Keeps a dump from importing torch._inductor, which takes seconds, beside the program's own imports."""
    torch, thread = sys.modules["torch"], _thread.get_ident()
    load = vars(torch).get("__getattr__")
    if load is None or load.__module__ != "torch":
        return

    def load_unless_dumping(name: str) -> object:
        if name == "_inductor" and _thread.get_ident() == thread:
            raise AttributeError(name)
        return load(name)

    vars(torch)["__getattr__"] = load_unless_dumping


def turn_recorder_on() -> None:
    """Older versions record nothing by default. Newer ones warn of this variable."""
    version = getattr(sys.modules.get("torch.version"), "__version__", "")
    if version.startswith(tuple(f"2.{minor}." for minor in range(8))):
        os.environ.setdefault("TORCH_NCCL_TRACE_BUFFER_SIZE", "2000")


def read_recorder() -> dict:
    import pickle

    c10d = sys.modules["torch.distributed.distributed_c10d"]
    if not c10d.is_initialized():
        return {}
    groups = {group.group_name: {"name": group.group_name, "calls": []} for group in list(c10d._world.pg_group_ranks)}
    # NCCL has a recorder of its own, and a build may have either or none.
    bindings = sys.modules["torch"]._C._distributed_c10d
    dumps = [getattr(bindings, name) for name in ("_dump_nccl_trace", "_dump_fr_trace") if hasattr(bindings, name)]
    if not dumps:
        return {"problem": "this PyTorch has no Flight Recorder"}
    hide_inductor()
    seen: set[str] = set()
    for dump in dumps:
        entries = pickle.loads(dump()).get("entries", [])
        for entry in entries:
            name = entry["process_group"][0]
            if name in groups and name not in seen and not entry.get("is_p2p"):
                groups[name]["calls"].append(entry)
        # A group with two backends numbers each one's collectives separately.
        seen.update(name for name, group in groups.items() if group["calls"])
    for group in groups.values():
        group["calls"] = [
            {
                "number": entry["collective_seq_id"],
                "operation": entry["profiling_name"].split(":")[-1],
                "sizes": str(entry.get("input_sizes", "")),
                "site": call_site(entry.get("frames", [])),
            }
            for entry in group["calls"][-LATEST:]
        ]
    return {"groups": list(groups.values())}


def serve() -> None:
    import json
    import socket

    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(None)
            server.bind(os.path.join(HERE, f"{os.getpid()}.sock"))
            server.listen()
            while True:
                with server.accept()[0] as connection:
                    try:
                        answer = read_recorder()
                    except Exception as error:  # These parts of PyTorch are private, and may change.
                        answer = {"problem": f"its Flight Recorder could not be read: {error!r}"}
                    try:
                        connection.sendall(json.dumps(answer).encode(), socket.MSG_NOSIGNAL)
                    except OSError:
                        pass  # gorun has stopped waiting.
    except OSError:
        pass  # The program must run unharmed, and gorun reports the missing answer.


class Trigger:
    """An import finder that finds nothing, and only notices torch.distributed."""

    started = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch.distributed" and not self.started and sys.platform == "linux":
            self.started = True
            turn_recorder_on()
            _thread.start_new_thread(serve, ())


def run_the_users_own() -> None:
    """Imports the sitecustomize that this file hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.meta_path.insert(0, Trigger())
run_the_users_own()
