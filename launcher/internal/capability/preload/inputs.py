"""Records what imports depend on, to tell later whether they would go the same way.

It imports only modules that every Python has loaded already.
"""

import os
import sys

# These audit events read from a source that cannot be checked again.
UNCHECKABLE = {"subprocess.Popen", "os.system", "os.posix_spawn", "socket.connect", "sqlite3.connect"}

# These would take a file away from the rank that is running.
DESTRUCTIVE = {"os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree"}


class Unsafe(BaseException):
    """Ends an import that would harm the running rank. "except Exception" does not catch it."""


def stamp(path: str) -> "tuple[int, ...]":
    """Return what changes with a file's content. For a directory, that is only its being there."""
    try:
        status = sys.modules["posix"].stat(path)  # os.stat may be a Probe
    except (OSError, ValueError):
        return ()
    if status.st_mode & 0o170000 != 0o100000:
        return (status.st_mode & 0o170000,)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def listing(directory: str) -> "set[str]":
    try:
        return set(os.listdir(directory))
    except OSError:
        return set()


class Probe:
    """Stands in for a function such as os.stat, which raises no audit event."""

    def __init__(self, inputs: "Inputs", name: str) -> None:
        self.inputs, self.name, self.function = inputs, name, getattr(os, name)
        for supported in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids:
            if self.function in supported:
                supported.add(self)

    def __call__(self, path: object, *args: object, **options: object) -> object:
        if self.inputs.recording:
            self.inputs.note_file(path)
        return self.function(path, *args, **options)


class Inputs:
    """Each input is noted before the import reads it, so that a change in between counts."""

    def __init__(self) -> None:
        self.recording = False
        self.files: dict[str, tuple[int, ...]] = {}
        self.listings: dict[str, set[str]] = {}
        # Each directory that was searched has its entries by module name, and the names sought.
        self.searched: dict[str, tuple[dict[str, set[str]], set[str]]] = {}
        self.variables: set[bytes] = set()
        self.all_variables = False
        # The imports may do as they like with the files that they have made themselves.
        self.made: set[object] = set()
        # This says why the imports cannot be used in any case.
        self.why = ""

    def record(self, modules: "list[str]") -> None:
        """Import the modules."""
        if not hasattr(sys, "addaudithook"):
            self.why = "Python before 3.8 cannot tell what an import reads"
            return
        environ = type(os.environ)
        get, iterate = environ.__getitem__, environ.__iter__

        # A library that goes through all variables, as tqdm does, wants only its own.
        views = type(os.environ.items()), type(os.environ.values())
        walks = [environ.copy.__code__, *(view.__iter__.__code__ for view in views)]

        def get_noted(mapping: "os._Environ[str]", name: str) -> object:
            if sys._getframe(1).f_code not in walks:
                self.variables.add(os.fsencode(name))
            return get(mapping, name)

        def iterate_noted(mapping: "os._Environ[str]") -> object:
            self.all_variables = self.all_variables or by_own_module()
            return iterate(mapping)

        probes = [Probe(self, name) for name in ("stat", "lstat", "access")]
        for probe in probes:
            setattr(os, probe.name, probe)
        environ.__getitem__, environ.__iter__ = get_noted, iterate_noted  # type: ignore[assignment,method-assign]
        sys.addaudithook(self.audit)
        sys.meta_path.insert(0, self)
        self.recording = True
        for name in modules:
            try:
                __import__(name)
            except BaseException as error:
                self.why = self.why or f"importing {name} failed: {error!r}"
        self.recording = False
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        environ.__getitem__, environ.__iter__ = get, iterate  # type: ignore[method-assign]
        for probe in probes:
            if getattr(os, probe.name) is probe:
                setattr(os, probe.name, probe.function)

        # Some modules were loaded before, or by a finder that searches no directory.
        for module in list(sys.modules.values()):
            if issubclass(type(module), type(sys)):
                # getattr would set off the modules that load themselves lazily.
                self.note_file(object.__getattribute__(module, "__dict__").get("__file__"))

    def note_file(self, path: object) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.fsdecode(path)
        if not os.path.isabs(name):
            name = os.path.join(os.getcwd(), name)
        # The kernel's files have no useful times, and any Python may rewrite cached bytecode.
        if name not in self.files and not name.startswith(("/proc/", "/sys/")) and "/__pycache__" not in name:
            self.files[name] = stamp(name)

    def audit(self, event: str, args: "tuple[object, ...]") -> None:
        if not self.recording:
            return
        if event == "open" and isinstance(args[2], int):
            if args[2] & os.O_EXCL:
                self.made.add(args[0])
            elif args[2] & os.O_TRUNC and isinstance(args[0], (str, bytes, os.PathLike)):
                path = os.fsdecode(args[0])
                if stamp(path)[2:3] > (0,) and by_own_module():
                    self.why = f"an import overwrites {path}"
                    raise Unsafe
            elif not args[2] & os.O_WRONLY:
                self.note_file(args[0])
        elif event in ("os.listdir", "os.scandir") and not isinstance(args[0], int):
            # Python's own search for modules, and this file's, are covered by find_spec.
            caller = sys._getframe(1)
            if caller.f_globals is not globals() and "importlib" not in caller.f_code.co_filename and by_own_module():
                directory = os.path.abspath(os.fsdecode(args[0] or "."))  # type: ignore[arg-type]
                self.listings.setdefault(directory, listing(directory))
        elif event in UNCHECKABLE and by_own_module():
            self.why = f"an import depends on more than files ({event})"
            raise Unsafe
        elif event in DESTRUCTIVE and args[0] not in self.made and by_own_module():
            self.why = f"an import removes or renames {args[0]}"
            raise Unsafe

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Note where Python is about to look for a module, and leave the finding to others."""
        name = name.rpartition(".")[2]
        for directory in sys.path if path is None else path:  # type: ignore[attr-defined]
            if not isinstance(directory, str):
                continue
            directory = os.path.abspath(directory)
            if directory not in self.searched:
                self.searched[directory] = entries_by_module(directory), set()
            entries, sought = self.searched[directory]
            sought.add(name)
            for entry in entries.get(name, ()):
                self.note_file(os.path.join(directory, f"{entry}/__init__.py" if entry == name else entry))

    def outdated(self, changed_variables: "list[bytes]") -> str:
        """Say why a new Python's imports might differ, if they might."""
        if self.why:
            return self.why
        for variable in changed_variables:
            if self.all_variables or variable in self.variables:
                return f"an import read {os.fsdecode(variable)}, which has changed"
        for path, was in self.files.items():
            if stamp(path) != was:
                return f"{path} has changed"
        for directory, names in self.listings.items():
            if listing(directory) != names:
                return f"{directory} has changed"
        for directory, (entries, sought) in self.searched.items():
            now = entries_by_module(directory)
            for name in [*sought, ""]:
                for entry in entries.get(name, set()) ^ now.get(name, set()):
                    return f"{os.path.join(directory, entry)} has been added or removed"
        return ""


def entries_by_module(directory: str) -> "dict[str, set[str]]":
    """Group the entries that could be modules. Those that install a package go under ""."""
    entries: dict[str, set[str]] = {}
    for entry in listing(directory):
        if entry.endswith((".dist-info", ".egg-link")) or entry.endswith(".pth") and directory.endswith("-packages"):
            entries.setdefault("", set()).add(entry)
        elif "." not in entry or entry.endswith((".py", ".pyc", ".so")) and entry[0] != ".":
            entries.setdefault(entry.partition(".")[0], set()).add(entry)
    return entries


def by_own_module() -> bool:
    """Report whether the module that is being imported is the user's, and not an installed one.

    Installed packages list directories and run programs to learn about the machine, which
    stays the same between attempts.
    """
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_name != "<module>" or frame.f_code.co_filename.startswith("<")):
        frame = frame.f_back
    path = frame.f_code.co_filename
    return not path.startswith(("<", os.path.dirname(os.__file__) + "/")) and "-packages/" not in path
