#!/usr/bin/env python3
"""Stand-ins for jsrun, blaunch and CSM's two queries, chosen by the name of the link to this file.

They reject what the real programs are documented to reject. Tasks really run on
the test hosts, reached through an sshd on LSF's own port, where gorun never looks.
The system is described in ~/lsf.json, and every call is added to ~/lsf.log.

jsrun binds its tasks and sets their variables as Summit's user guide says. A node's cores are laid over this
machine's CPUs in proportion, so half of the cores are half of the CPUs.
"""

import json
import os
import re
import shlex
import subprocess
import sys

HOME = "/home/tester"
NAME = os.path.basename(sys.argv[0])
CPUS = sorted(os.sched_getaffinity(0))
with open(f"{HOME}/lsf.json") as description:
    SYSTEM = json.load(description)


def refuse(why):
    sys.exit(f"{NAME}: {why}")


def start(host, argv, env, cpus=None):
    """Starts a task with the caller's variables and directory, which travel on standard input."""
    receiver = (
        "import json,os,sys; d,a,e,c=json.load(sys.stdin); os.chdir(d); os.sched_setaffinity(0,c); os.execvpe(a[0],a,e)"
    )
    login = ["/usr/bin/ssh", "-p", str(SYSTEM["port"]), host, "exec python3 -c " + shlex.quote(receiver)]
    task = subprocess.Popen(login, stdin=subprocess.PIPE, env={"HOME": HOME})
    task.stdin.write(json.dumps([os.getcwd(), argv, env, cpus or CPUS]).encode())
    task.stdin.close()
    return task


def finish(tasks):
    statuses = [task.wait() for task in tasks]
    sys.exit(next((status for status in statuses if status), 0))


def blaunch(args):
    hosts, shell = None, True
    while args and args[0].startswith("-"):
        option = args.pop(0)
        if option == "-z":
            hosts = args.pop(0).split()
        elif option == "-u":
            with open(args.pop(0)) as file:
                hosts = file.read().split()
        elif option == "-no-shell":
            shell = False
        elif option != "-n":
            refuse(f"unknown option {option}")
    hosts = hosts or [args.pop(0)]
    for host in hosts:
        if host not in SYSTEM["nodes"]:
            refuse(f"host {host} is not allocated to this job")
    argv = ["/bin/sh", "-c", " ".join(args)] if shell else args
    # LSF is taken to tell a task its GPUs only on hosts that the job's script is not on.
    gpus = {host: {"CUDA_VISIBLE_DEVICES": "5,6"} for host in hosts if SYSTEM["gpus"] and host != os.uname().nodename}
    finish([
        start(host, argv, {**os.environ, "LSF_PM_TASKID": str(i + 1), **gpus.get(host, {})})
        for i, host in enumerate(hosts)
    ])


def usable_cores():
    return SYSTEM["cores"] - SYSTEM["sockets"] * SYSTEM["isolated"]


def real_cpus(first, end):
    """Returns the CPUs that stand for a node's cores from first up to end."""
    low, high = (core * len(CPUS) // usable_cores() for core in (first, end))
    return CPUS[low:max(high, low + 1)]


def amount(text, every, most, what):
    if text == every:
        return most
    if not text.isdigit() or int(text) > most:
        refuse(f"could not allocate {text} {what}")
    return int(text)


def tasks_from_flags(options):
    """Returns each task's host, GPU count and CPUs. The last are None for a task that is not bound."""
    nodes = SYSTEM["nodes"]
    count = len(nodes) if options.get("-n") == "ALL_HOSTS" else int(options["-n"])
    per_host, tasks = int(options.get("-r", count)), int(options.get("-a", 1))
    if count % per_host or count // per_host > len(nodes):
        refuse(f"cannot place {count} resource sets at {per_host} per host")
    cores = amount(options.get("-c", "1"), "ALL_CPUS", usable_cores() // per_host, "cores")
    gpus = amount(options.get("-g", "0"), "ALL_GPUS", SYSTEM["gpus"] // per_host, "GPUs")
    bind = re.fullmatch(r"none|rs|packed:([1-9]\d*)", options.get("-b", "packed:1"))
    if not bind or int(bind[1] or 0) * tasks > cores or options.get("-d", "packed") != "packed":
        refuse("cannot bind the tasks as asked")

    def cpus(first, task):
        if bind[1]:
            return real_cpus(first + task * int(bind[1]), first + (task + 1) * int(bind[1]))
        return real_cpus(first, first + cores) if bind[0] == "rs" else None

    return [(nodes[i // per_host], gpus, cpus(i % per_host * cores, k)) for i in range(count) for k in range(tasks)]


def tasks_from_erf(path):
    with open(path) as file:
        text = file.read()
    if not text.endswith("\n"):
        refuse("the ERF file does not end with a newline")
    tasks, smt = [], SYSTEM["smt"]
    for line in text.splitlines():
        if re.fullmatch(r"cpu_index_using: logical|(overlapping_rs|oversubscribe_cpu): (allow|warn|error)", line):
            continue
        found = re.fullmatch(r"rank: ([\d,]+) : \{ hostname: (\S+); cpu: (\S+) ; (gpu: \* ; )?mem: \* \}", line)
        if not found or found[2] not in SYSTEM["nodes"] or (found[4] and not SYSTEM["gpus"]):
            refuse(f"bad ERF line: {line}")
        ranks, groups = found[1].split(","), re.findall(r"\{(\d+)-(\d+)\}", found[3])
        if ranks != [str(len(tasks) + i) for i in range(len(groups))]:
            refuse(f"each rank needs one CPU group, in order: {line}")
        cpus = [cpu for first, last in groups for cpu in range(int(first), int(last) + 1)]
        if max(cpus) >= usable_cores() * smt:
            refuse("Failed to bind process to ERF smt array, err: Invalid argument")
        if len(set(cpus)) < len(cpus) and "oversubscribe_cpu: allow" not in text:
            refuse(f"CPUs are oversubscribed: {line}")
        gpus = SYSTEM["gpus"] if found[4] else 0
        tasks += [(found[2], gpus, real_cpus(int(first) // smt, int(last) // smt + 1)) for first, last in groups]
    return tasks


def jsrun_variables(rank, hosts, gpus, cpus):
    host, devices = hosts[rank], ",".join(map(str, range(gpus)))
    place = {"RANK": rank, "SIZE": len(hosts), "LOCAL_RANK": hosts[:rank].count(host), "LOCAL_SIZE": hosts.count(host)}
    env = {prefix + name: str(n) for prefix in ("JSM_NAMESPACE_", "OMPI_COMM_WORLD_") for name, n in place.items()}
    env.update(PMIX_RANK=str(rank), PMIX_NAMESPACE="1", CUDA_VISIBLE_DEVICES=devices, JSM_GPU_ASSIGNMENTS=devices)
    if cpus:
        env["OMP_PLACES"] = ",".join(f"{{{cpu}}}" for cpu in cpus)
        env["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(len(cpus)))
        env["JSM_SMT_ASSIGNMENTS"] = ",".join(map(str, cpus))
    return env


def jsrun(args):
    options = {}
    while args and args[0].startswith("-"):
        option, joined, value = args.pop(0).partition("=")
        if option not in ("-n", "-r", "-a", "-c", "-g", "-d", "-b", "--erf_input", "--smpiargs") or option in options:
            refuse(f"unknown or repeated option {option}")
        options[option] = value if joined else args.pop(0)
    if {"-gpu", "-disable_gpu_hooks"} <= set(options.pop("--smpiargs", "").split()):
        refuse("-gpu and -disable_gpu_hooks are incompatible")
    if os.environ.get("TMPDIR") != SYSTEM.get("tmpdir"):
        refuse("Remote JSM server is not responding")
    if "--erf_input" in options and len(options) > 1:
        refuse("resource set options conflict with --erf_input")
    tasks = tasks_from_erf(options["--erf_input"]) if "--erf_input" in options else tasks_from_flags(options)
    hosts = [host for host, _, _ in tasks]
    finish([
        start(host, args, {**os.environ, **jsrun_variables(rank, hosts, gpus, cpus)}, cpus)
        for rank, (host, gpus, cpus) in enumerate(tasks)
    ])


def csm_allocation_query(args):
    if args != ["-a", os.environ["CSM_ALLOCATION_ID"]]:
        print(f"{NAME} FAILED: errcode: 9 errmsg: bad arguments")
        sys.exit(9)
    print(f"---\nallocation_id:   {args[1]}\nnum_nodes:   {len(SYSTEM['nodes'])}\ncompute_nodes:")
    print("".join(f" - {node}\n" for node in SYSTEM["nodes"]), end="")
    print(f"launch_node_name:   head\nsmt_mode:   {SYSTEM['smt']}\njob_name:   resnet: run 2: [final")
    print(f"isolated_cores:   {SYSTEM['isolated']}\n...")


def csm_node_attributes_query(args):
    nodes = [node for node in args[1].split(",") if args[0] == "-n" and node in SYSTEM["nodes"]]
    print(f"---\nTotal_Records: {len(nodes)}")
    for i, node in enumerate(nodes):
        print(f"Record_{i + 1}:\n  node_name:   {node}")
        for what in "cores", "gpus", "sockets":
            print(f"  discovered_{what}:   {SYSTEM[what]}")
    print("...")
    sys.exit(not nodes)


if "LSB_JOBID" not in os.environ:
    refuse("not inside an LSF job")
with open(f"{HOME}/lsf.log", "a") as log:
    print(ascii(" ".join([NAME, *sys.argv[1:]])), file=log)
programs = jsrun, blaunch, csm_allocation_query, csm_node_attributes_query
next(program for program in programs if program.__name__ == NAME)(sys.argv[1:])
