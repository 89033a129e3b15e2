"""Makes the files of `lanewise build`, as a mapping from names to contents. It needs no GPU."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.export.header import headers
from lanewise.codegen.export.manifest import manifest
from lanewise.codegen.export.model import Build, ExportedKernel, TranslationUnit
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.kernel import Kernel
from lanewise.devices.registry import TARGETS, Target, Toolchain
from lanewise.ir.kernel import Layout


def exports_of(name: str, definition: Kernel, target: Target, warp_size: int) -> list[ExportedKernel]:
    """One export for each choice of the kernel's `TypeVar`s. It must pass `lw.check` without arguments."""
    variants, exports = definition.variants(), []
    for special in variants.without_arguments(warp_size, target):
        compilation = variants.typed(definition, special).compilation
        dense = Layout(tuple(array.name for array in compilation.kernel.arrays), small=True)
        lowered = (compilation.lowered(target, layout) for layout in (Layout(), dense))
        unique_name = "_".join([name, *map(str, special.types.values())])
        exports.append(ExportedKernel(name, unique_name, variants.signature, special, *lowered))
    return exports


def toolchain(name: str) -> Toolchain:
    make = TARGETS[name].toolchain
    assert make is not None
    return make()


def sources(build: Build) -> dict[str, bytes]:
    with compiling(build.path.name):
        return {_source_name(build, unit): build.source(unit).encode() for unit in build.units}


def compiled(build: Build, texts: dict[str, bytes], archs: Sequence[str]) -> dict[str, bytes]:
    """The binaries, headers and manifest that go with the source files `texts`."""
    with compiling(build.path.name):
        images = {
            unit.stem: _images(build, unit, texts[_source_name(build, unit)].decode(), archs) for unit in build.units
        }
        listed = {unit.stem: [_source_name(build, unit), *images[unit.stem]] for unit in build.units}
        written = {f"{build.path.stem}.json": manifest(build, listed)}
        written |= headers(build, {stem: list(found.values()) for stem, found in images.items()})
    binaries = {name: image for found in images.values() for name, image in found.items()}
    return binaries | {name: text.encode() for name, text in written.items()}


def _images(build: Build, unit: TranslationUnit, source: str, archs: Sequence[str]) -> dict[str, bytes]:
    binaries = toolchain(build.target).binaries(source, archs, unit.fast_math)
    return {f"{unit.stem}.{extension}": binary for extension, binary in binaries.items()}


def _source_name(build: Build, unit: TranslationUnit) -> str:
    return f"{unit.stem}.{toolchain(build.target).suffix}"
