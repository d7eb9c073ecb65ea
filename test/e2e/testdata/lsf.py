#!/usr/bin/env python3
"""Stand-ins for jsrun, blaunch and CSM's two queries, chosen by the name of the link to this file.

They reject what the real programs are documented to reject. Tasks really run on
the test hosts, reached through an sshd on LSF's own port, where gorun never looks.
The system is described in ~/lsf.json, and every call is added to ~/lsf.log.
"""

import json
import os
import re
import shlex
import subprocess
import sys

HOME = "/home/tester"
NAME = os.path.basename(sys.argv[0])
with open(f"{HOME}/lsf.json") as description:
    SYSTEM = json.load(description)


def refuse(why):
    sys.exit(f"{NAME}: {why}")


def start(host, argv, env, local):
    """Starts a task with the caller's variables and directory, which travel on standard input."""
    receiver = "import json,os,sys; d,a,e=json.load(sys.stdin); os.chdir(d); os.execvpe(a[0],a,e)"
    login = ["/usr/bin/ssh", "-p", str(SYSTEM["port"]), host, "exec python3 -c " + shlex.quote(receiver)]
    task = subprocess.Popen(login, stdin=subprocess.PIPE, env={"HOME": HOME})
    task.stdin.write(json.dumps([os.getcwd(), argv, {**env, **local}]).encode())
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
    finish([start(host, argv, os.environ, {"LSF_PM_TASKID": str(i + 1)}) for i, host in enumerate(hosts)])


def usable_cores():
    return SYSTEM["cores"] - SYSTEM["sockets"] * SYSTEM["isolated"]


def amount(text, every, most, what):
    if text == every:
        return most
    if not text.isdigit() or int(text) > most:
        refuse(f"could not allocate {text} {what}")
    return int(text)


def sets_from_flags(options):
    """Returns each resource set's host, task count and GPU count."""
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
    return [(nodes[i // per_host], tasks, gpus) for i in range(count)]


def sets_from_erf(path):
    with open(path) as file:
        text = file.read()
    if not text.endswith("\n"):
        refuse("the ERF file does not end with a newline")
    sets, seen = [], 0
    for line in text.splitlines():
        if re.fullmatch(r"cpu_index_using: logical|(overlapping_rs|oversubscribe_cpu): (allow|warn|error)", line):
            continue
        found = re.fullmatch(r"rank: ([\d,]+) : \{ hostname: (\S+); cpu: (\S+) ; (gpu: \* ; )?mem: \* \}", line)
        if not found or found[2] not in SYSTEM["nodes"] or (found[4] and not SYSTEM["gpus"]):
            refuse(f"bad ERF line: {line}")
        ranks, groups = found[1].split(","), re.findall(r"\{(\d+)-(\d+)\}", found[3])
        if ranks != [str(seen + i) for i in range(len(groups))]:
            refuse(f"each rank needs one CPU group, in order: {line}")
        cpus = [cpu for first, last in groups for cpu in range(int(first), int(last) + 1)]
        if max(cpus) >= usable_cores() * SYSTEM["smt"]:
            refuse("Failed to bind process to ERF smt array, err: Invalid argument")
        if len(set(cpus)) < len(cpus) and "oversubscribe_cpu: allow" not in text:
            refuse(f"CPUs are oversubscribed: {line}")
        sets.append((found[2], len(ranks), SYSTEM["gpus"] if found[4] else 0))
        seen += len(ranks)
    return sets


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
    sets = sets_from_erf(options["--erf_input"]) if "--erf_input" in options else sets_from_flags(options)
    places = [(host, gpus) for host, tasks, gpus in sets for _ in range(tasks)]
    hosts = [host for host, _ in places]
    finish([
        start(host, args, os.environ, {
            "JSM_NAMESPACE_RANK": str(rank),
            "JSM_NAMESPACE_SIZE": str(len(places)),
            "JSM_NAMESPACE_LOCAL_RANK": str(hosts[:rank].count(host)),
            "JSM_NAMESPACE_LOCAL_SIZE": str(hosts.count(host)),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
        })
        for rank, (host, gpus) in enumerate(places)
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
