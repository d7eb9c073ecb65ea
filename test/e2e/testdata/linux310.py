"""Run a command, and all that it starts, with only the system calls of Linux 3.10."""

import ctypes
import errno
import os
import platform
import struct
import sys

# The numbers of openat, and of finit_module, the last call that 3.10 has.
OPENAT, LAST = {"x86_64": (257, 313), "aarch64": (56, 273), "ppc64le": (286, 353)}[platform.machine()]
LOAD, IF_EQUAL, IF_ABOVE, IF_BITS, RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
FAIL, ALLOW = 0x00050000, 0x7FFF0000
NUMBER, THIRD_ARGUMENT = 0, 32
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PR_SET_NO_NEW_PRIVS = 22, 2, 38

# Each step is an operation, how far to skip if true and if false, and an operand.
steps = [
    (LOAD, 0, 0, NUMBER),
    (IF_ABOVE, 0, 1, LAST),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (IF_EQUAL, 0, 3, OPENAT),
    (LOAD, 0, 0, THIRD_ARGUMENT),
    (IF_BITS, 0, 1, os.O_TMPFILE & ~os.O_DIRECTORY),
    (RETURN, 0, 0, FAIL | errno.EISDIR),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl = ctypes.CDLL(None, use_errno=True).prctl
if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0):
    sys.exit(f"seccomp: {os.strerror(ctypes.get_errno())}")
os.execvp(sys.argv[1], sys.argv[1:])
