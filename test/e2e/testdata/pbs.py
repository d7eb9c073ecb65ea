#!/usr/bin/env python3
"""Stand-ins for OpenPBS's qsub, pbs_tmrsh and pbsdsh, chosen by the name that this file is given.

As in OpenPBS 23.06, a task gets no shell, no standard input and none of its caller's variables. It starts in the
home directory, and its output goes to the job's files. Its host is a line of PBS_NODEFILE, by number, in the list
that the job was given. Hosts are reached through an sshd on a port where gorun never looks.
"""

import getopt
import json
import os
import shlex
import subprocess
import sys

HOME = "/home/tester"
JOBS = "/run/pbs/aux"
NAME = os.path.basename(sys.argv[0])


def refuse(why, status=255):
    print(f"{NAME}: {why}", file=sys.stderr)
    sys.exit(status)


def lines(path):
    with open(path) as file:
        return file.read().split()


def task(job, hosts, index, argv, **more):
    """Returns the command that runs a task on a line of the job's hosts."""
    env = {
        "HOME": HOME, "PATH": "/bin:/usr/bin", "PBS_JOBID": job, "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_NODENUM": list(dict.fromkeys(hosts)).index(hosts[index]), **more,
    }
    words = shlex.join(["env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv])
    return ["/usr/bin/ssh", "-n", "-p", "6878", hosts[index], f"umask 077; exec {words} >>{job}.OU 2>>{job}.ER"]


def qsub(args):
    """Takes -f and -l select=CHUNK+..., where a chunk is 1:host=NAME:ncpus=N:mpiprocs=N, and a script on stdin."""
    chunks = [dict(item.split("=") for item in chunk.split(":")[1:]) for chunk in args[-1].split("+")]
    hosts = [chunk["host"] for chunk in chunks for _ in range(int(chunk.get("mpiprocs", 1)))]
    job = f"{os.getpid()}.head"
    with open(f"{HOME}/{job}.json", "w") as file:
        json.dump(hosts, file)
    script = f"printf '%s\\n' {' '.join(hosts)} >$PBS_NODEFILE\n{sys.stdin.read()}"
    subprocess.Popen(task(job, hosts, 0, ["sh", "-c", script], PBS_NODEFILE=f"{JOBS}/{job}"), stderr=subprocess.DEVNULL)
    print(job)


def spawn(index, argv):
    job = os.environ["PBS_JOBID"]
    with open(f"{HOME}/{job}.json") as file:
        hosts = json.load(file)
    if index >= len(hosts):
        refuse(f"only {len(hosts)} nodes in job")
    return subprocess.call(task(job, hosts, index, argv), env={"HOME": HOME})


def pbs_tmrsh(args):
    host, *argv = args
    hosts = lines(os.environ["PBS_NODEFILE"])
    if host not in hosts:
        refuse(f'host "{host}" is not a node in job <{os.environ["PBS_JOBID"]}>')
    sys.exit(spawn(hosts.index(host), argv))


def pbsdsh(args):
    options, argv = getopt.gnu_getopt(args, "n:")
    if status := spawn(int(dict(options)["-n"]), argv):
        print(f"{sys.argv[0]}: task 0x00000001 exit status {status}")


if NAME != "qsub" and "PBS_ENVIRONMENT" not in os.environ:
    refuse("not executing under PBS")
next(program for program in (qsub, pbs_tmrsh, pbsdsh) if program.__name__ == NAME)(sys.argv[1:])
