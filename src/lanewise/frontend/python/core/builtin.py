"""A function that the frontend itself implements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, FunctionValue

Implementation: TypeAlias = Callable[..., FrontValue]
"""Takes the context, and then the call's arguments under the names that users write."""


@dataclass(frozen=True)
class Builtin(FunctionValue):
    name: str
    handler: Implementation

    def describe(self) -> str:
        return f"the function `{self.name}`"

    def truth(self, cx: TypingContext) -> NoReturn:
        raise cx.refuse("type-mismatch", f"{self.describe()} is neither true nor false", f"call it: `{self.name}()`")

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        try:
            return self.handler(cx, *args, **keywords)
        except TypeError:
            # Looking at the signature only after a failure keeps it off the path of every good call.
            signature = inspect.signature(self.handler)
            try:
                signature.bind(cx, *args, **keywords)
            except TypeError as error:
                wanted = ", ".join(list(signature.parameters)[1:])
                raise cx.refuse("type-mismatch", f"`{self.name}({wanted})` is called wrongly: {error}") from None
            raise
