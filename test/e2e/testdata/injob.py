#!/usr/bin/env python3
"""Runs a command in a new batch job, and mirrors it: injob.py QSUB [OPTION...] -- COMMAND [ARGUMENT...]

The job's script is this file again. Through a socket in the shared home it gets this process's standard streams,
arguments, variables and directory, byte for byte, and it answers with the command's exit status.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile


def submit(qsub, command):
    with tempfile.TemporaryDirectory(dir=os.environ["HOME"]) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        script = f"#!/bin/sh\nexec python3 {os.path.abspath(__file__)} {folder}/socket\n"
        subprocess.run(qsub, input=script.encode(), stdout=subprocess.DEVNULL, cwd=os.environ["HOME"], check=True)
        job, _ = listener.accept()
    socket.send_fds(job, [b"."], [0, 1, 2])
    job.sendall(json.dumps([command, dict(os.environ), os.getcwd()]).encode() + b"\n")
    sys.exit(int(job.recv(8) or 137))


def serve(path):
    submitter = socket.socket(socket.AF_UNIX)
    submitter.connect(path)
    _, (stdin, stdout, stderr), _, _ = socket.recv_fds(submitter, 1, 3)
    command, env, folder = json.loads(submitter.makefile().readline())
    status = subprocess.call(command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=folder, env={**os.environ, **env})
    submitter.sendall(str(status if status >= 0 else 128 - status).encode())


if "--" in sys.argv:
    split = sys.argv.index("--")
    submit(sys.argv[1:split], sys.argv[split + 1:])
else:
    serve(sys.argv[1])
