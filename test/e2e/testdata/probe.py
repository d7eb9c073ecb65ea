"""Prints what a rank finds when it starts, as one line of JSON.

Given the path of an MPI library, it also joins the job and says how its messages travel.
"""

import contextlib
import ctypes
import json
import os
import re
import resource
import socket
import sys
import tempfile


def networks() -> str:
    """Returns the /16 networks of this process's connections to other hosts."""
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            connection = socket.socket(fileno=int(fd))
            try:
                if connection.family == socket.AF_INET and connection.getpeername()[0] != connection.getsockname()[0]:
                    found.add(".".join(connection.getpeername()[0].split(".")[:2]))
            finally:
                connection.detach()
    return " ".join(sorted(found))


def transport(library: str) -> dict[str, str]:
    os.environ["OMPI_MCA_pml_base_verbose"] = "10"
    mpi = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    if hasattr(mpi, "ompi_mpi_comm_world"):
        world = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")))
    else:
        world = ctypes.c_void_p(0x44000000)  # MPI_COMM_WORLD in MPICH's ABI
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        mpi.MPI_Init(None, None)
        os.dup2(stderr, 2)
        log.seek(0)
        pml = re.search(r"component (\w+) selected", log.read())
    size = ctypes.c_int()
    mpi.MPI_Comm_size(world, ctypes.byref(size))
    mpi.MPI_Barrier(world)
    facts = {"size": str(size.value), "pml": pml[1] if pml else "", "network": networks()}
    mpi.MPI_Barrier(world)
    mpi.MPI_Finalize()
    return facts


def main() -> None:
    facts = {
        "host": socket.gethostname(),
        "interpreter": sys.executable,
        "prefix": sys.prefix,
        "directory": os.getcwd(),
        "cpus": str(sorted(os.sched_getaffinity(0))),
        "nice": str(os.nice(0)),
        "umask": oct(os.umask(0o22)),
    }
    for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "HOME", "TMPDIR", "OMP_NUM_THREADS"):
        facts[name] = os.environ.get(name, "unset")
    for name in dir(resource):
        if name.startswith("RLIMIT_"):
            facts[name] = str(resource.getrlimit(getattr(resource, name)))
    if len(sys.argv) > 1:
        facts.update(transport(sys.argv[1]))
    os.write(1, (json.dumps(facts) + "\n").encode())


main()
