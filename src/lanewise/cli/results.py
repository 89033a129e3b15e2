"""The `.npz` files that `lanewise run` writes. Each is marked, so that a later run can tell it from a user's file."""

from __future__ import annotations

import hashlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.language.struct import Struct, as_tuple, has_arrays


def is_foreign(path: Path) -> bool:
    """Whether something is at `path` other than an unchanged result of `lanewise run`."""
    if not os.path.lexists(path):
        return False
    if path.is_symlink() or not path.is_file():
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment != _mark(archive)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return True


def _mark(archive: zipfile.ZipFile) -> bytes:
    """The archive's comment. It covers the contents, because a tool that edits an archive keeps its comment."""
    members = ascii([(member.filename, member.file_size, member.CRC) for member in archive.infolist()])
    return f"lanewise run {hashlib.sha256(members.encode()).hexdigest()}".encode()


def remove_result(path: Path) -> None:
    _refuse_foreign(path)
    path.unlink(missing_ok=True)


def write_result(path: Path, outputs: Mapping[str, Any]) -> None:
    """Writes under another name and then renames, so that a reader never sees half a file."""
    partial = path.with_name(f".partial-{os.urandom(8).hex()}")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in (entry for item in outputs.items() for entry in _arrays(*item)):
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
                archive.comment = _mark(archive)
            file.flush()
            os.fsync(file.fileno())
        _refuse_foreign(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _refuse_foreign(path: Path) -> None:
    """A run looks at all its paths before it starts, but a file may appear while it runs."""
    if is_foreign(path):
        raise FileExistsError(0, "a file is there that `lanewise run` did not write")


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A tuple, or a record of arrays, is saved as one array for each part, named as in `name.0` or `name.field`."""
    if isinstance(value, tuple) or has_arrays(value):
        for key, part in enumerate(value) if isinstance(value, tuple) else vars(value).items():
            yield from _arrays(f"{name}.{key}", part)
    else:
        yield name, np.array(as_tuple(value), value.dtype) if isinstance(value, Struct) else np.asarray(value)
