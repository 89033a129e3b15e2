"""The names that mean something only in compiled code, such as `lw.thread_idx` and `lw.sqrt`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.diagnostics.errors import Error
from lanewise.diagnostics.stored import StoredRecord
from lanewise.language.sizes import extreme

COMBINATORS = frozenset(
    "map reduce scan exclusive_scan segmented_scan segmented_reduce sum min max argmin argmax where filter partition"
    " expand scatter hist sort rotate iota indices replicate zip unzip concat split transpose flatten unflatten"
    " coerce any all segmented_sort".split()
)
_IN_PYTHON: dict[str, Any] = {"dot": np.dot, "eye": np.eye} | {
    name: getattr(np.linalg, name) for name in "cross outer norm trace det inv solve cholesky svd".split()
}
"""With these, a record's methods that use linear algebra also run in Python."""


@dataclass(frozen=True)
class Stub(StoredRecord):
    """A placeholder that the frontend recognises by `name`, which is its path from `lw`."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.name in ("min", "max"):
            if kwargs or (found := extreme(self.name, args)) is None:
                raise Error("unsupported", f"outside compiled code, `{self}` takes two or more sizes or whole numbers")
            return found
        if self.name in _IN_PYTHON:
            return _IN_PYTHON[self.name](*args, **kwargs)
        raise Error("unsupported", f"`{self}` works only in compiled code, such as a function under `@lw.kernel`")

    def __repr__(self) -> str:
        return f"lw.{self.name}"


def stubs(names: str) -> list[Any]:
    return [Stub(name) for name in names.split()]
