"""`--size d=64`: values for the sizes that definitions specialise, in place of any that they list."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from lanewise.cli.loading import Misuse
from lanewise.definitions.driver.variants import Specialisable
from lanewise.language.sizes import Size

SizeOption: TypeAlias = tuple[str, list[int]]
Found = TypeVar("Found")


def size_option(text: str) -> SizeOption:
    name, _, values = text.partition("=")
    if not name.isidentifier() or not re.fullmatch(r"[0-9]{1,14}(,[0-9]{1,14})*", values):
        raise argparse.ArgumentTypeError(f"expected a name and whole numbers, as in d=64 or d=64,128, got {text}")
    return name, [int(value) for value in values.split(",")]


class GivenSizes:
    def __init__(self, options: Iterable[SizeOption] = ()) -> None:
        self._values: dict[str, list[int]] = {}
        for name, values in options:
            self._values.setdefault(name, []).extend(values)
        self._unused = set(self._values)

    def applied(self, definition: Found) -> Found:
        """A copy that lists the given values, if the definition specialises any of the sizes."""
        if not self._values or not isinstance(definition, Specialisable):
            return definition
        written = definition.settings.get("specialize", ())
        if isinstance(written, list | tuple) and all(isinstance(size, Size) for size in written):
            written = dict.fromkeys(written)
        sizes = (
            {size: str(size) for size in written if str(size) in self._values} if isinstance(written, Mapping) else {}
        )
        if not sizes:
            return definition
        self._unused -= set(sizes.values())
        return definition.options(specialize={**written, **{size: self._values[name] for size, name in sizes.items()}})

    def demand_used(self) -> None:
        if self._unused:
            name = min(self._unused)
            raise Misuse(f"--size gives `{name}`, but no definition here has it in `specialize=`")
