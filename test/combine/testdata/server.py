"""A service that tells each caller where and in which attempt it runs.

Its arguments are the job's directory and its port. It notes its end in the ranks' journal.
"""

import _signal
import _socket
import os
import sys

directory, port = sys.argv[1:]
place = f"{os.uname().nodename}/{os.environ['GORUN_RESTART_COUNT']}/{os.environ.get('RANK', '')}"


def stop(*_):
    line = f"server.py stopped place={place} process={os.getpid()}\n"
    os.write(1, line.encode())
    with open(directory + "/journal", "a") as journal:
        journal.write(line)
    sys.exit(1)  # Its status is not the job's.


_signal.signal(_signal.SIGTERM, stop)
os.posix_spawn("/usr/bin/sleep", ["sleep", "3600"], os.environ, setsid=True)  # The job must not leave this behind.
listener = _socket.socket()
listener.bind(("", int(port)))
listener.listen(8)
while True:
    caller = _socket.socket(fileno=listener._accept()[0])
    caller.send(place.encode())
    caller.close()
