"""Finds users' files, and imports each as `python` would run it, but not as `__main__`. The import is undone after."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

CUDA_SUFFIXES = (".cu", ".cuh")
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages", "build", "dist"}


class Misuse(Exception):
    """The command line itself is wrong."""


def is_cuda(path: Path) -> bool:
    return path.suffix.lower() in CUDA_SUFFIXES


def source_files(paths: Iterable[Path]) -> list[Path]:
    """Each file, and the Python and CUDA files under each folder, but not in hidden folders, builds or environments."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise Misuse(f"{path} does not exist")
        if path.suffix.lower() == ".ipynb":
            raise Misuse(f"{path} is a notebook: export it as a script, or call `lw.check` in a cell")
        found = list(_files_under(path)) if path.is_dir() else [path]
        if not found:
            raise Misuse(f"{path} holds no Python or CUDA file")
        files += found
    return list(dict.fromkeys(Path(os.path.abspath(file)) for file in files))


def _files_under(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        visible = (name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE)
        folders[:] = sorted(name for name in visible if not Path(parent, name, "pyvenv.cfg").exists())
        # Importing either of these would run a program.
        wanted = (name for name in names if name not in ("setup.py", "__main__.py") and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(wanted) if name.lower().endswith((".py", *CUDA_SUFFIXES)))


@contextmanager
def imported(path: Path) -> Iterator[ModuleType]:
    """Within the `with`, modules beside the file can be imported, and what is printed goes to standard error."""
    path = Path(os.path.abspath(path))
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    is_package = bool(packages) and path.stem == "__init__"
    name = ".".join(packages if is_package else [*packages, path.stem])
    module = ModuleType(f"{name}_checked" if name in sys.modules else name)
    module.__file__, module.__package__ = str(path), ".".join(packages)
    if is_package:
        module.__path__ = [str(path.parent)]
    saved = sys.path, sys.argv, sys.dont_write_bytecode, sys.stdin
    before = set(sys.modules)
    sys.path, sys.argv, sys.dont_write_bytecode = [str(root), *sys.path], [str(path)], True
    # A file that asks for input fails at that line, where it would wait for ever.
    sys.stdin = io.TextIOWrapper(io.BytesIO())
    try:
        with redirect_stdout(sys.stderr), chdir(os.curdir):
            if packages and not is_package:
                _import_package(".".join(packages), path)
            if (loaded := sys.modules.setdefault(module.__name__, module)) is module:
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            yield loaded
    finally:
        sys.path, sys.argv, sys.dont_write_bytecode, sys.stdin = saved
        sys.modules.pop(module.__name__, None)
        _forget_local_modules(root, set(sys.modules) - before)


def _import_package(package: str, path: Path) -> None:
    """As in Python, the package runs first, and it may import the file. Otherwise it would find the file half run."""
    try:
        import_module(package)
    except (Exception, SystemExit) as error:
        # A failure elsewhere in the package matters only if the file imports the package, and is then met again.
        if any(frame.filename == str(path) for frame in traceback.extract_tb(error.__traceback__)):
            raise


def _forget_local_modules(root: Path, new: set[str]) -> None:
    """Drops the modules that came from `root`, since a file in another folder may import others of the same names."""
    origins = {name: Path(getattr(sys.modules[name], "__file__", None) or "") for name in new if "." not in name}
    local = {name for name, file in origins.items() if file in (root / f"{name}.py", root / name / "__init__.py")}
    for name in new:
        if name.partition(".")[0] in local:
            del sys.modules[name]
