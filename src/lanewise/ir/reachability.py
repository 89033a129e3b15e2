"""The closure of a relation: values through their sources, or actors through their addresses."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def reachable(starts: Iterable[Vertex], successors: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """The `starts`, and all that any number of steps leads to from them."""
    found, pending = set[Vertex](), list(starts)
    while pending:
        if (vertex := pending.pop()) not in found:
            found.add(vertex)
            pending += successors(vertex)
    return found
