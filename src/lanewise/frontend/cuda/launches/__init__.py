"""Reads from a file's host code how each of its kernels is launched. What the code does not tell stays unknown."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.cursors import has_attribute
from lanewise.frontend.cuda.launches.host_tree import HostTrees, kind_of, number_type
from lanewise.frontend.cuda.launches.interpreter import Interpreter, Reached
from lanewise.frontend.cuda.launches.kernels import KernelDefinition, declarations, defined_kernel, is_kernel
from lanewise.frontend.cuda.launches.recovery import with_recovered_launches
from lanewise.frontend.cuda.launches.values import Function, HostPath, HostValue, Record, Term, item_of
from lanewise.frontend.cuda.libclang import cindex
from lanewise.frontend.cuda.parsing import Options, Source, parse
from lanewise.ir.kernel import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, Dim3

if TYPE_CHECKING:
    from clang.cindex import Cursor

Extents: TypeAlias = tuple[int | None, int | None, int | None]
_MAX_SITES_PER_BLOCK = 3
_LAUNCH = re.compile(r"<<\s*<|cudaLaunch")


@dataclass(frozen=True)
class LaunchSite:
    span: Span | None
    block: Dim3 | None
    grid: Extents = (None, None, None)
    shared_bytes: int | None = None
    constants: tuple[tuple[str, int], ...] = ()
    """The integer arguments that are known, by their parameters' names."""
    promises: tuple[tuple[str, str, int], ...] = ()
    """What the host's tests show of the others: that one is `ge`, `le` or a `multiple` of a number."""
    flat_axes: tuple[int, ...] = ()
    """Those along which an unknown block is known to have one thread."""


Kernels: TypeAlias = dict[KernelDefinition, list[LaunchSite]]
"""In source order. A template is there only if it has no instance."""


def read_launches(
    path: str, options: Options, *, text: str | None = None, appended: str = "", cache: Path | None = None
) -> tuple[Source, Kernels]:
    """Takes what `parse` does, and raises what it does."""
    source = parse(path, options, text=text, appended=appended, cache=cache)
    kernels, lines = _kernels_in(source)

    def parse_again(changed: str, flags: tuple[str, ...]) -> Source:
        return parse(path, replace(options, flags=options.flags + flags), text=changed, cache=cache)

    if recovered := with_recovered_launches(source, {kernel.cursor.spelling for kernel in kernels}, lines, parse_again):
        more, _ = _kernels_in(recovered)
        # A launch whose template's arguments come from its own arguments no longer makes its instance.
        if {kernel.name for kernel in kernels if not kernel.is_template} <= {kernel.name for kernel in more}:
            return recovered, more
    return source, kernels


def _kernels_in(source: Source) -> tuple[Kernels, set[int]]:
    """Also gives the lines of the file's launches."""
    lines: set[int] = set()
    kernels: dict[Cursor, KernelDefinition] = {}
    hosts = []
    is_followed = _follower(source)
    for cursor in declarations(source):
        if kernel := defined_kernel(source, cursor):
            kernels.setdefault(kernel.cursor, kernel)
        elif kind_of(cursor) not in ("VAR_DECL", "FUNCTION_TEMPLATE") and is_followed(cursor):
            hosts.append(cursor)
    sites: dict[Cursor, list[LaunchSite]] = defaultdict(list)
    for reached in Interpreter(HostTrees(source), is_followed).run(hosts) if kernels else ():
        if isinstance(named := reached.values[0], Function) and (kernel := defined_kernel(source, named.cursor)):
            kernels.setdefault(kernel.cursor, kernel)
            sites[kernel.cursor] += _site(source, kernel, reached)
            span = source.span(reached.call)
            lines.update(range(span.line, span.end_line + 1) if span.file == source.path else ())
    with_instances = {kernel.span for kernel in kernels.values() if not kernel.is_template}
    kept = (kernel for kernel in kernels.values() if not kernel.is_template or kernel.span not in with_instances)
    ordered = sorted(kept, key=lambda kernel: (kernel.span.file, kernel.span.line))
    return {kernel: _distinct(sites[kernel.cursor]) for kernel in ordered}, lines


def _follower(source: Source) -> Callable[[Cursor], bool]:
    """Tells the host functions that may lead to a launch, by the files that they are in."""
    own = set(source.files)

    @functools.cache
    def may_launch(file: str) -> bool:
        return file == source.path or (file in own and any(map(_LAUNCH.search, source.lines(file))))

    @functools.cache
    def is_followed(function: Cursor) -> bool:
        definition = function.get_definition()
        if definition is None or is_kernel(definition):
            return False
        kinds = cindex.CursorKind
        is_device_only = has_attribute(definition, kinds.CUDADEVICE_ATTR) and not has_attribute(
            definition, kinds.CUDAHOST_ATTR
        )
        return may_launch(source.span(definition).file) and (not is_device_only or definition.spelling == "operator()")

    return is_followed


def _extents(value: HostValue) -> Extents:
    items = (value, 1, 1) if isinstance(value, int) else (item_of(value, axis) for axis in "xyz")
    x, y, z = (item if isinstance(item, int) else None for item in items)
    return x, y, z


def _site(source: Source, kernel: KernelDefinition, reached: Reached) -> list[LaunchSite]:
    """Nothing if CUDA would refuse the launch, since the kernel then does not run."""
    _, grid, block, shared, *arguments = reached.values
    (x, y, z), blocks = _extents(block), _extents(grid)
    limits = zip((x, y, z, *blocks), (*MAX_BLOCK, *MAX_GRID), strict=True)
    if any(extent is not None and not 1 <= extent <= most for extent, most in limits):
        return []
    if math.prod(extent or 1 for extent in (x, y, z)) > MAX_BLOCK_THREADS:
        return []
    parameters = zip(kernel.cursor.get_arguments(), arguments, strict=False)
    numbers = (pair for each, value in parameters if each.spelling for pair in _integers(each, each.spelling, value))
    known = (x, y, z) if x and y and z else None
    size = shared if isinstance(shared, int) else None
    named = zip((each.spelling for each in kernel.cursor.get_arguments()), arguments, strict=False)
    promises = tuple((name, *fact) for name, value in named for fact in _facts(value, reached.path))
    flat = () if known else tuple(axis for axis, extent in enumerate((x, y, z)) if extent == 1)
    return [LaunchSite(source.span(reached.call), known, blocks, size, tuple(numbers), promises, flat)]


def _facts(value: HostValue, path: HostPath) -> Iterator[tuple[str, int]]:
    if isinstance(value, Term):
        limits = zip(("ge", "le"), path.bounds_of(value), strict=True)
        yield from ((relation, int(limit)) for relation, limit in limits if math.isfinite(limit))
        for term, bounds in path.bounds.items():
            if (term.head, term.args[:1], bounds) == ("%", (value,), (0, 0)) and isinstance(unit := term.args[1], int):
                yield "multiple", abs(unit)
        if (factor := _factor_of(value, path)) > 1:
            yield "multiple", factor


def _factor_of(value: HostValue, path: HostPath) -> int:
    """The product of the known factors of a product."""
    if isinstance(value := path.resolved(value), Term) and value.head == "*":
        return math.prod(_factor_of(factor, path) for factor in value.args)
    return abs(value) if isinstance(value, int) else 1


def _integers(parameter: Cursor, name: str, value: HostValue) -> Iterator[tuple[str, int]]:
    if isinstance(value, int) and (number := number_type(parameter.type)) and number[0] != "float":
        yield name, value
    elif isinstance(value, Record):
        for field in parameter.type.get_canonical().get_fields():
            yield from _integers(field, f"{name}.{field.spelling}", item_of(value, field.spelling))


def _distinct(sites: Iterable[LaunchSite]) -> list[LaunchSite]:
    """Each launch once. Many with one block become one, which keeps what they agree on."""
    by_block: dict[Dim3 | None, dict[LaunchSite, LaunchSite]] = defaultdict(dict)
    for site in sites:
        alike, key = by_block[site.block], replace(site, span=None, promises=())
        alike[key] = _common([alike[key], site]) if key in alike else site
    # As in `min(n, 256)`, the same call may have a known block on one path and an unknown one on another.
    known = {site.span for block, alike in by_block.items() if block for site in alike.values()}
    by_block[None] = {key: site for key, site in by_block[None].items() if site.span not in known}
    found: list[LaunchSite] = []
    for block, alike in by_block.items():
        is_few = len(alike) <= (_MAX_SITES_PER_BLOCK if block else 1)
        found += alike.values() if is_few else [_common(list(alike.values()))]
    return found


def _common(sites: Sequence[LaunchSite]) -> LaunchSite:
    def agreed(values: Iterable[int | None]) -> int | None:
        return distinct.pop() if len(distinct := set(values)) == 1 else None

    x, y, z = (agreed(site.grid[axis] for site in sites) for axis in range(3))
    constants = tuple(pair for pair in sites[0].constants if all(pair in site.constants for site in sites))
    promises = tuple(each for each in sites[0].promises if all(each in site.promises for site in sites))
    flat = tuple(axis for axis in sites[0].flat_axes if all(axis in site.flat_axes for site in sites))
    shared_bytes = agreed(site.shared_bytes for site in sites)
    return LaunchSite(sites[0].span, sites[0].block, (x, y, z), shared_bytes, constants, promises, flat)
