"""Print the interface that the real NCCL takes. Making an id needs no GPU."""

import ctypes
import os
import re
import sys
import tempfile

with tempfile.NamedTemporaryFile("r") as log:
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=log.name)
    ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))
    found = re.search(r"Bootstrap ?: Using (?:\[0\])?([^:]+):", log.read())
    print(found[1] if found else "none", os.environ["MASTER_ADDR"], os.environ["GLOO_SOCKET_IFNAME"])
