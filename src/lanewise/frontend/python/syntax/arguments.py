"""Pairs the arguments of a call with the parameters that they are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import NONE, FrontValue
from lanewise.frontend.python.types.names import lift
from lanewise.language import signature as s


def match_arguments(
    cx: TypingContext,
    name: str,
    parameters: Sequence[s.Parameter],
    args: Sequence[FrontValue],
    keywords: Mapping[str, FrontValue],
) -> list[tuple[s.Parameter, FrontValue]]:
    def wrong(fault: str) -> Refusal:
        return cx.refuse("type-mismatch", f"`{name}({', '.join(p.name for p in parameters)})` {fault}")

    positional = [parameter.name for parameter in parameters if not parameter.keyword_only]
    if len(args) > len(positional):
        raise wrong(f"is given {len(args)} arguments")
    given = dict(zip(positional, args, strict=False))
    for keyword, value in keywords.items():
        if keyword in given or all(parameter.name != keyword for parameter in parameters):
            raise wrong(f"is given `{keyword}` twice" if keyword in given else f"has no `{keyword}`")
        given[keyword] = value
    for parameter in parameters:
        if parameter.name not in given:
            if (default := parameter.default) is s.NO_DEFAULT:
                raise wrong(f"is given no `{parameter.name}`")
            given[parameter.name] = default if isinstance(default, FrontValue) else lift(cx, default)
    absent = {parameter.name for parameter in parameters if parameter.is_optional and given[parameter.name] == NONE}
    return [(replace(it, type=s.ABSENT) if it.name in absent else it, given[it.name]) for it in parameters]
