"""Matches positional and keyword arguments to parameters, as Python would, except that an `Out` may be left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.diagnostics.errors import ArgumentError
from lanewise.language.signature import NO_DEFAULT, Parameter, Signature


class ArgumentMatcher:
    def __init__(self, signature: Signature) -> None:
        self._name = signature.name
        self._positions = {parameter.name: position for position, parameter in enumerate(signature.parameters)}
        self._defaults = tuple(map(_default, signature.parameters))
        self._most = sum(not parameter.keyword_only for parameter in signature.parameters)
        self._least = max((at + 1 for at, value in enumerate(self._defaults) if value is NO_DEFAULT), default=0)
        self.complete = self._most if self._most == len(self._defaults) else None
        """With this many positional arguments and no keywords, a call can skip `arrange`."""

    def arrange(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        """A value for each parameter. It is None for an `Out` that is left out."""
        count = len(args)
        if count > self._most:
            raise ArgumentError("type-mismatch", self._name, f"at most {self._most} positional arguments", str(count))
        values = [*args, *self._defaults[count:]]
        for name, value in kwargs.items():
            position = self._positions.get(name)
            if position is None:
                expected = f"only the parameters {', '.join(self._positions)}"
                raise ArgumentError("type-mismatch", self._name, expected, f"`{name}`")
            if position < count:
                raise ArgumentError("type-mismatch", name, "one argument", "one by position and one by name")
            values[position] = value
        for position in range(count, self._least):
            if values[position] is NO_DEFAULT:
                raise ArgumentError("type-mismatch", list(self._positions)[position], "an argument", "none")
        return values


def _default(parameter: Parameter) -> Any:
    return None if parameter.is_out and parameter.default is NO_DEFAULT else parameter.default
