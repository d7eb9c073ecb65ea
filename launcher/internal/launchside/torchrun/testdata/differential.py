"""Runs generated jobs under PyTorch's torchrun and under gorun's link, and compares them.

Usage: differential.py LINK DIRECTORY FIRST COUNT

A case has flags, some of them given as PET_ variables, one or two nodes on this machine, and a
plan for generated_rank.py. Compared are whether each node succeeds, the ranks' arguments,
variables, signals and answers from the store, their lines on the console, and the log files.
The differences that the manual lists are left out, each where a comment says "Listed".
"""

import difflib
import json
import os
import random
import re
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

from torch.distributed import run

HERE = Path(__file__).resolve().parent
# Python and its libraries set the first two in torchrun's own process. Listed: the last two.
UNSEEN = ["LC_CTYPE", "TORCHINDUCTOR_CACHE_DIR", "PLAN", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"]


def generate(seed):
    r = random.Random(seed)
    flags, env = {}, {}

    def maybe(name, *values, chance=0.3):
        if r.random() < chance:
            flags[name] = r.choice(values)

    nodes = r.choice([1, 1, 2])
    how = r.choice(["static", "c10d"] + ["standalone", "default"] * (nodes == 1))
    flags["nproc-per-node"] = r.choice(["1", "2", "2", "3"])
    if nodes == 2 or r.random() < 0.3:
        flags["nnodes"] = r.choice([f"{nodes}", f"{nodes}:{nodes}"])
    if how == "standalone":
        flags["standalone"] = None
    elif how == "c10d":
        flags.update({"rdzv-backend": "c10d", "rdzv-endpoint": "localhost:PORT"})
        maybe("rdzv-conf", "join_timeout=90")
        maybe("local-addr", "127.0.0.1")
    elif how == "static" and r.random() < 0.3:
        flags["rdzv-endpoint"] = "127.0.0.1:PORT"
    elif how == "static":
        flags["master-port"] = "PORT"
        maybe("master-addr", "localhost", "127.0.0.1")
    maybe("rdzv-id", "7", "job-a")
    maybe("role", "trainer")
    maybe("monitor-interval", "0.05")
    maybe("log-dir", "logs", chance=0.6)
    maybe("tee", "1", "2", "3", "0:3,1:1")
    maybe("redirects", "1", "2", "3", "1:2")
    maybe("local-ranks-filter", "0", "1,2", chance=0.15)
    maybe("log-line-prefix-template", "[${rank}] ", "${role_name}/${local_rank}:", chance=0.15)
    maybe("virtual-local-rank", None, chance=0.1)
    maybe("shutdown-timeout", "20", chance=0.1)
    for name, value in [
        ("OMP_NUM_THREADS", "3"),
        ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"),
        ("RANK", "9"),
        ("MASTER_PORT", "9"),
    ]:
        if r.random() < 0.15:
            env[name] = value

    plan = {
        "unseen": UNSEEN,
        "catches": r.random() < 0.7,
        "early": r.choice([[], [], [0], [1]]),
        "failures": 0,
        "signal": None,
    }
    plan.update(
        culprit=r.randrange(6), status=r.choice([1, 3, -9]), store=r.choices([None, "bare", "real"], [10, 9, 1])[0]
    )
    if how == "c10d" and r.random() < 0.2:
        env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"], plan["store"] = "1", None
    # Listed: a failure or a signal ends the whole job at once, where torchrun's other nodes wait.
    ending = r.choice(["success", "failure", "failure", "signal"]) if nodes == 1 else "success"
    if ending == "failure":
        plan["failures"], flags["max-restarts"] = r.randint(1, 2), str(r.randint(0, 2))
    elif ending == "signal":
        plan.update(signal=r.choice(["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"]), early=[])

    script = str(HERE / "generated_rank.py")
    way, program = r.choice([(None, [script]), ("module", ["generated_rank"]), ("no-python", [sys.executable, script])])
    if way:
        flags[way] = None
    program += r.sample(["--lr=1", "a b", "", "${local_rank}", "$$x", "-m", "--nnodes", "é"], r.randint(0, 3))
    words = []
    for name, value in r.sample(list(flags.items()), len(flags)):
        spelt = "--" + r.choice([name, name.replace("-", "_")])
        if r.random() < 0.25:
            env["PET_" + name.upper().replace("-", "_")] = value or "1"
        else:
            words += [spelt] if value is None else r.choice([[spelt, value], [f"{spelt}={value}"]])
    commands = [["--node-rank", str(n)] * (how == "static") + words + program for n in range(nodes)]
    return {
        "commands": commands,
        "env": env,
        "plan": plan,
        "ranks": nodes * int(flags["nproc-per-node"]),
        "static": how == "static",
    }


def start(link, words, env, directory):
    """Forks, which spares PyTorch's launcher its imports."""
    directory.mkdir()
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.chdir(directory)
        env = {**env, "PWD": str(directory)}
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, name in (1, "stdout"), (2, "stderr"):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
        # A job in the background starts with these ignored.
        for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)
        if link:
            os.execve(link, [link, *words], env)
        os.environ.clear()
        os.environ.update(env)
        sys.argv = ["torchrun", *words]
        run.main(words)
        sys.stdout.flush()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(1)


def observe(case, link, work):
    for name in "notes", "marks", "home", "tmp":
        (work / name).mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    env = {name: value.replace(":PORT", ":" + port) if value != "PORT" else port for name, value in case["env"].items()}
    env.update(
        PLAN=json.dumps(case["plan"]),
        PYTHONPATH=str(HERE),
        PYTHONDONTWRITEBYTECODE="1",
        PYTHON_EXEC=sys.executable,
        PATH="/usr/bin:/bin",
    )
    env.update(
        NOTES=f"{work}/notes",
        MARKS=f"{work}/marks",
        HOME=f"{work}/home",
        TMPDIR=f"{work}/tmp",
        GORACE="atexit_sleep_ms=0",
    )
    pids = [
        start(link, [w.replace("PORT", port) for w in words], env, work / f"node{n}")
        for n, words in enumerate(case["commands"])
    ]
    signalled, statuses, deadline = False, {}, time.monotonic() + 150
    while len(statuses) < len(pids):
        time.sleep(0.02)
        if case["plan"]["signal"] and not signalled and len(list(work.glob("marks/ready.*"))) == case["ranks"]:
            time.sleep(0.2)  # torchrun may not have noted its last rank yet.
            os.kill(pids[0], signal.Signals[case["plan"]["signal"]])
            signalled = True
        for pid in set(pids) - set(statuses):
            if time.monotonic() > deadline:
                os.killpg(pid, signal.SIGKILL)
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                statuses[pid] = ended[1]

    # Listed: the status of a failure.
    seen = [f"a node succeeds: {status == 0}" for status in statuses.values()]
    for path in filter(Path.is_file, work.glob("node*/**/*")):
        name = re.sub(r"^node\d/", "", str(path.relative_to(work)))  # c10d may order the nodes either way.
        seen += [
            f"{name}: {line}" for line in ["exists", *re.findall(r"(?m)^(?! +\|).*said .*", path.read_text())]
        ]  # gorun's summary quotes some.
    for path in work.glob("notes/*"):
        seen += [f"rank {path.name}: {line}" for line in path.read_text().splitlines()]
    text = "\n".join(seen).replace(str(work), "WORK").replace(port, "PORT")
    text = re.sub(r"WORK/node\d", "WORK/node", text)
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UUID", text)
    text = re.sub(r'ERROR_FILE "[^"]*/torchelastic_\w+/', 'ERROR_FILE "TEMPORARY/', text)
    text = re.sub(r"(UUID|none|7|job-a)_\w+/attempt_", r"\1_RANDOM/attempt_", text)
    if not case["static"]:  # Listed: where the store is.
        text = re.sub(r": (MASTER_ADDR|MASTER_PORT) .*", r": \1", text)
    return sorted(text.splitlines())


link, root, first, count = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
differing = lines = 0
for seed in range(first, first + count):
    case = generate(seed)
    theirs, ours = observe(case, None, root / f"{seed}.torch"), observe(case, link, root / f"{seed}.gorun")
    lines += len(theirs)
    if theirs != ours or not any(line.startswith("rank 0.0: RANK") for line in theirs):
        differing += 1
        print(
            f"case {seed}: {case}",
            *list(difflib.unified_diff(theirs, ours, "PyTorch", "gorun", n=0, lineterm=""))[:20],
            sep="\n",
            flush=True,
        )
print(f"{count - differing} of {count} cases agree, in {lines} observations")
sys.exit(differing > 0)
