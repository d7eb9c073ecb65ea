"""Points Python's editable installs at the job's snapshot.

An editable install names the user's own directory, which may be edited while the job
runs, or hold an older copy on this host. Python imports this module after it has read
the .pth files. The file "paths" beside it has the snapshot's directory and then the
user's, with a NUL between them.
"""

import os
import sys


def redirect(here):
    # type: (str) -> None
    with open(os.path.join(here, "paths"), "rb") as file:
        directories = [os.fsdecode(path) for path in file.read().split(b"\0")]

    def moved(path):
        # type: (str) -> str
        for origin in directories[1:]:
            if path == origin or path.startswith(origin + "/"):
                copy = directories[0] + path[len(origin) :]
                inside = (path + "/").startswith(directories[0] + "/")
                if not inside and (os.path.exists(copy) or os.path.exists(copy + ".py")):
                    return copy
        return path

    sys.path[:] = [moved(path) for path in sys.path]
    for name, module in list(sys.modules.items()):
        # These are the import hooks of setuptools, and of Hatch and PDM.
        if name.startswith("__editable__"):
            tables = [getattr(module, table, {}) for table in ("MAPPING", "NAMESPACES")]
        elif name == "editables.redirector":
            tables = [getattr(module.RedirectingFinder, "_redirections", {})]
        else:
            continue
        for table in tables:
            for key, value in list(table.items()):
                if isinstance(value, str):
                    table[key] = moved(value)
                else:
                    table[key] = [moved(path) for path in value]


def main():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    if hasattr(os, "fsdecode"):  # A rank may also run a tool written for Python 2.
        redirect(here)
    # The system or the user may have a module of this name too.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


main()
