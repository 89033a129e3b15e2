"""The disk cache. An entry is either exactly what was stored under its key, or missing; no failure here is an error.

Entries are pickles that hold machine code, so only files that nobody but this user could have written are read.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

SIZE_LIMIT = 256 << 20
_SHARDS = 16
"""The number of subfolders. Each is trimmed separately, so that a store lists only a fraction of the entries."""
_SUFFIX = ".lwc"
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("LANEWISE_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lanewise")


def key_of(*parts: str) -> str:
    """A key made of `parts`, lanewise's own source, and the versions of Python, NumPy and Z3."""
    return hashlib.sha256(ascii((_compiler_digest(), *parts)).encode()).hexdigest()


@cache
def _compiler_digest() -> str:
    # Z3 is identified by its file's size and time, since asking for its version would load it.
    solver = importlib.util.find_spec("z3")
    installed = solver and solver.origin and os.stat(solver.origin)
    tools = (sys.version, np.__version__, installed and (installed.st_size, installed.st_mtime_ns))
    digest = hashlib.sha256(ascii(tools).encode())
    for parent, folders, files in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__", "pages"})
        for name in sorted(files):
            with suppress(OSError), open(os.path.join(parent, name), "rb", buffering=0) as file:
                digest.update(os.fsencode(name) + file.read())
    return digest.hexdigest()


def _path(key: str) -> Path:
    return folder() / f"{int(key[:2], 16) % _SHARDS:x}" / f"{key}{_SUFFIX}"


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(key: str) -> Any:
    """None if there is no such entry."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            seal, payload = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    if seal != _seal(key, payload):
        return None
    with suppress(OSError):
        os.utime(path)
    return pickle.loads(payload)


def store(key: str, value: object) -> None:
    payload, path = pickle.dumps(value), _path(key)
    partial = path.with_name(f"partial-{os.urandom(8).hex()}{_SUFFIX}")
    try:
        path.parents[1].mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_seal(key, payload) + payload)
        partial.replace(path)
        _trim(path.parent)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def load_or_make(key: str, make: Callable[[], Any]) -> Any:
    if (found := load(key)) is None:
        store(key, found := make())
    return found


def _trim(shard: Path) -> None:
    """Deletes the least recently used entries until the shard fits. Other files are left alone."""
    entries = []
    for name in os.listdir(shard):
        if name.endswith(_SUFFIX):
            with suppress(OSError):
                status = os.stat(os.path.join(shard, name))
                entries.append((status.st_mtime_ns, status.st_size, name))
    room = SIZE_LIMIT // _SHARDS
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            (shard / name).unlink(missing_ok=True)
