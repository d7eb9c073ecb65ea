"""Checks the imports at the top of a script without running any of them.

Prints "gorun:" lines: "syntax TEXT", "missing MODULE" or "found MODULE VERSION".
"""

import sys

# The working directory must not shadow the modules below.
searches_beside_script = sys.path[0] == ""
if searches_beside_script:
    del sys.path[0]

import ast  # noqa: E402
import importlib.util  # noqa: E402
import os  # noqa: E402


def leading_imports(tree: ast.Module) -> "list[str]":
    """Stops at the first other statement, which might change the search path."""
    names = []
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        else:
            break
    return [name.partition(".")[0] for name in names if name != "__main__"]


def version_of(name: str) -> str:
    try:
        from importlib.metadata import version

        return version(name)
    except ImportError:  # an old Python, or no package of that name
        return ""


def main(script: str) -> None:
    try:
        with open(script, "rb") as file:
            tree = ast.parse(file.read())
    except SyntaxError as error:
        print(f"gorun: syntax line {error.lineno}: {error.msg}")
        return
    names = leading_imports(tree)
    versions = {name: version_of(name) for name in names}
    home = os.path.dirname(os.path.realpath(script))
    if searches_beside_script:
        sys.path.insert(0, home)
    for name in names:
        spec = importlib.util.find_spec(name)
        if spec is None:
            print("gorun: missing", name)
        elif versions[name]:
            print("gorun: found", name, versions[name])
        elif os.path.dirname(spec.origin or "") in (home, os.path.join(home, name)):
            break  # the user's own module may change the search path too


main(sys.argv[1])
