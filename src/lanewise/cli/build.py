"""`lanewise build`: checks a file's kernels, and writes them out for hosts with no Python."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from lanewise.cli.discovery import definitions_in
from lanewise.cli.findings import check_definition
from lanewise.cli.formats import write_text
from lanewise.cli.loading import Misuse
from lanewise.cli.naming import named_module
from lanewise.cli.sizes import GivenSizes, SizeOption
from lanewise.codegen.export.model import GENERATED_MARKER, Build, ExportedKernel
from lanewise.definitions import exporting
from lanewise.definitions.kernel import Kernel
from lanewise.devices.registry import TARGETS, Target
from lanewise.diagnostics.errors import ArgumentError, CompileError, TargetError
from lanewise.language.definition import Definition, Func
from lanewise.runtime.targets import chosen

_BINARIES = (".cubin", ".hsaco")


def build(
    path: Path, folder: Path, name: str, archs: Sequence[str], only: Sequence[str], sizes: Sequence[SizeOption]
) -> int:
    """`name` is that of the target."""
    target, warp_size = TARGETS[name], chosen().warp_size
    try:
        archs = exporting.toolchain(target.name).architectures(archs, warp_size)
    except (ArgumentError, TargetError) as error:
        raise Misuse(error.message) from None
    with named_module(path) as module:
        assert target.dialect is not None
        given = GivenSizes(sizes)
        definitions = {key: given.applied(each) for key, each in _chosen(path, module, only).items()}
        given.demand_used()
        exports = _exports(path, definitions, only, target, warp_size)
        plan = Build(path, target.name, target.dialect(), warp_size, exports)
        sources = exporting.sources(plan)
    try:
        files = sources | exporting.compiled(plan, sources, archs)
    except TargetError as error:
        if error.code == "missing-extra":
            _write(folder, sources)
            print(f"lanewise: wrote only the source, {folder / next(iter(sources))}", file=sys.stderr)
        raise
    _write(folder, files)
    names = ", ".join(dict.fromkeys(export.name for export in plan.exports))
    print(f"built {names} for {', '.join(archs)}: include {folder / path.stem}.hpp")
    return 0


def _exports(
    path: Path, definitions: Mapping[str, Definition], only: Sequence[str], target: Target, warp_size: int
) -> list[ExportedKernel]:
    exports, errors = [], []
    for name, definition in definitions.items():
        reason = "only kernels and stencils run without Python"
        if isinstance(definition, Kernel):
            found = check_definition(definition).diagnostics
            if refusals := [each for each in found if each.severity == "error"]:
                errors += refusals
                continue
            if not (unchecked := [each for each in found if each.code == "unchecked"]):
                cases = exporting.exports_of(name, definition, target, warp_size)
                if not (reason := next(filter(None, (case.misfit for case in cases)), "")):
                    write_text(found, sys.stderr)
                    exports += cases
                    continue
            else:
                reason = f"{unchecked[0].notes[0].message}: give it a default, constraints or listed values"
        if only:
            raise Misuse(f"`{name}` cannot be built: {reason}")
        print(f"lanewise: left out `{name}`: {reason}", file=sys.stderr)
    if errors:
        raise CompileError(dict.fromkeys(errors))
    if not exports:
        raise Misuse(f"{path} defines no kernel or stencil that can be built")
    symbol, count = Counter(symbol for export in exports for symbol in export.entries).most_common(1)[0]
    if count > 1:
        raise Misuse(f"two kernels would have the entry `{symbol}`: rename one")
    return exports


def _chosen(path: Path, module: ModuleType, only: Sequence[str]) -> dict[str, Definition]:
    """The definitions to build, by their names in the module: so `small = k.options(block=32)` is built as `small`."""
    named = {name: value for name, value in vars(module).items() if issubclass(type(value), Definition)}
    named = {name: value for name, value in named.items() if not isinstance(value, Func)}
    if unknown := [name for name in only if name not in named]:
        raise Misuse(f"{path} has no kernel `{unknown[0]}`; it has {', '.join(named) or 'none'}")
    if only:
        return {name: named[name] for name in only}
    found = {name: each for each, name in definitions_in(module).items() if not isinstance(each, Func)}
    for name in found:
        if name not in named:
            print(f"lanewise: left out `{name}`: assign it to a name at the top level of the file", file=sys.stderr)
    return {name: each for name, each in found.items() if name in named}


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        for path in (folder / name for name in files if not name.endswith(_BINARIES)):
            if path.exists() and GENERATED_MARKER.encode() not in path.read_bytes()[:64]:
                raise Misuse(f"{path} is not lanewise's, so nothing was written: move it, or choose another folder")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise Misuse(f"cannot write to {error.filename or folder}: {error.strerror}") from None
