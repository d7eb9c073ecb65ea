"""Imports modules, waits to become a rank, and then runs the rank's command.

Standard input is a socket to the agent, and standard output and error are
temporary files. The agent sends the rank's descriptors, with fields that end in
NUL: their numbers, the directory, the count of arguments, the arguments, and
then NAME=value or NAME for each variable to set or to remove.

Only modules that a script's own files cannot shadow are imported for this.
"""

import _ast
import os
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # The agent puts that file's source in front of this one's.
    from inputs import Inputs

# The ranks that have just started get the CPUs and the file server first.
HEAD_START = 2.0


def script_directory(kind: str, target: str) -> str:
    """Return what Python would put first in sys.path."""
    if kind == "script":
        return os.path.dirname(os.path.realpath(target))
    return os.getcwd() if kind == "-m" else ""


def read_program(kind: str, target: str) -> "str | bytes":
    """Return the source that will run as __main__, or nothing if it cannot be found."""
    if kind == "-c":
        return target
    paths = [target]
    if kind == "-m":
        stems = [os.path.join(directory, *target.split(".")) for directory in sys.path]
        paths = [stem + end for stem in stems for end in ("/__main__.py", ".py")]
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            return file.read()
    return ""


def walk(node: object) -> "list[object]":
    """List a syntax tree in the order of its source."""
    fields = [getattr(node, field, None) for field in getattr(node, "_fields", ())]
    return [node, *(inner for child in (node if isinstance(node, list) else fields) for inner in walk(child))]


def prepares(node: object) -> bool:
    """Report whether a piece of syntax changes os.environ, sys.path or the directory."""

    def name(node: object) -> object:
        return getattr(node, "attr", None) or getattr(node, "id", None)

    owner = name(getattr(node, "value", None))
    if name(node) in ("chdir", "putenv", "load_dotenv"):
        return True
    if name(node) in ("setdefault", "update", "pop", "insert", "append", "extend"):
        return owner in ("environ", "path")
    assigned = isinstance(getattr(node, "ctx", None), (_ast.Store, _ast.Del))
    return assigned and (owner, name(node)) in [("environ", None), ("path", None), ("sys", "path")]


def prepares_imports(source: "str | bytes", modules: "list[str]") -> bool:
    """Report whether a program does any of that before it imports these modules."""
    try:
        nodes = walk(compile(source, "<program>", "exec", _ast.PyCF_ONLY_AST))
    except (SyntaxError, ValueError, RecursionError):
        return False  # running it will show what is wrong
    # A package that the program does not name may come with any of its imports.
    awaited, prepared = {module.partition(".")[0] for module in modules}, False
    for node in nodes:
        prepared = prepared or prepares(node)
        if isinstance(node, (_ast.Import, _ast.ImportFrom)):
            if prepared:
                return True
            imported = [alias.name for alias in node.names] if isinstance(node, _ast.Import) else [node.module or ""]
            awaited -= {module.partition(".")[0] for module in imported}
            if not awaited:
                break
    return False


def receive() -> "tuple[list[int], list[bytes]]":
    import _socket

    agent = _socket.socket(fileno=os.dup(0))
    data, extra, _, _ = agent.recvmsg(1 << 16, 1 << 12)
    if not data:
        os._exit(0)
    data += b"".join(iter(lambda: agent.recv(1 << 16), b""))
    agent.close()
    return memoryview(extra[0][2]).cast("i").tolist(), data.split(b"\0")[:-1]


def take_descriptors(received: "list[int]", numbers: "list[int]") -> bool:
    """Give each its number, and report whether no module was using one of those."""
    import fcntl

    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, max(numbers) + 1) for fd in received]
    for fd in received:
        os.close(fd)
    free = True
    for fd, number in zip(moved, numbers):
        try:
            fcntl.fcntl(number, fcntl.F_GETFD)
            free = free and number <= 2
        except OSError:
            pass
        os.dup2(fd, number)
        os.close(fd)
    return free


def become_rank(modules: "list[str]", kind: str, target: str) -> None:
    """Return as the rank, or else start the rank's command in a new Python."""
    pristine = dict(os.environb)
    directory = script_directory(kind, target)
    if sys.path[0] == "":  # which -I and -P leave out
        sys.path[0] = directory
    inputs = Inputs()
    inputs.record(modules)
    sys.stdout.flush()
    sys.stderr.flush()
    printed = [os.pread(fd, 1 << 20, 0) for fd in (1, 2)]

    received, (numbers, cwd, count, *rest) = receive()
    argv, changes = rest[: int(count)], rest[int(count) :]
    why = inputs.outdated([change.partition(b"=")[0] for change in changes])
    if not take_descriptors(received, [int(number) for number in numbers.split()]):
        why = "a module holds a descriptor that the rank needs"
    for change in changes:
        variable, is_set, value = change.partition(b"=")
        for environ in pristine, os.environb:
            if is_set:
                environ[variable] = value
            else:
                environ.pop(variable, None)
    if not os.path.isdir(cwd) or not os.path.samefile(".", cwd) or script_directory(kind, target) != directory:
        why = "the program has moved"
    if kind == "script" and (not os.path.isfile(target) or target.endswith((".pyc", ".pyz", ".zip"))):
        why = f"{target} is no source file"
    if not os.fsdecode(argv[-len(sys.argv)]).endswith(target):
        why = "a placeholder has changed the program"
    if not why and prepares_imports(read_program(kind, target), modules):
        why = "the program sets variables, its directory or sys.path before its imports"
    if why:
        os.write(2, os.fsencode(f"gorun: --preload: starting a new Python, as {why}\n"))
        os.chdir(cwd)
        os.execve(sys.executable, [os.fsencode(sys.executable), *argv[1:]], pristine)

    sys.stdout.buffer.write(printed[0])
    sys.stderr.buffer.write(printed[1])
    sys.stderr.flush()
    sys.orig_argv = [os.fsdecode(word) for word in argv]
    sys.argv[1:] = sys.orig_argv[len(argv) - len(sys.argv) + 1 :]  # Placeholders have new values.
    for finder in list(sys.path_importer_cache.values()):
        getattr(finder, "invalidate_caches", lambda: None)()


def main(modules: "list[str]", kind: str) -> None:
    """Kind is "script", "-m" or "-c", and the first argument is what it runs."""
    select.select([0], [], [], HEAD_START)
    target = sys.argv[1]
    sys.argv[:2] = [target if kind == "script" else kind]
    become_rank(modules, kind, target)
    names = vars(sys.modules["__main__"])
    try:
        if kind == "-m":
            import runpy

            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        elif kind == "-c":
            exec(compile(target, "<string>", "exec"), names)
        else:
            path = os.path.join(os.getcwd(), target) if sys.version_info >= (3, 9) else target
            loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
            names.update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec"), names)
    except Exception as error:
        # The traceback starts in the program, and not in this function.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
