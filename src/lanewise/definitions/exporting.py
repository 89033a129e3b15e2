"""Makes the files of `lanewise build`, as a mapping from names to contents. It needs no GPU."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.cxx.names import entry_name
from lanewise.codegen.export.header import headers
from lanewise.codegen.export.manifest import manifest
from lanewise.codegen.export.model import Build, ExportedKernel, TranslationUnit, constant_text
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.kernel import Kernel
from lanewise.devices.registry import TARGETS, Target, Toolchain
from lanewise.ir.kernel import Layout
from lanewise.language.signature import ConstType, Parameter, StaticType, variables_in, with_absent
from lanewise.language.signature.specialisation import Specialisation


def exports_of(name: str, definition: Kernel, target: Target, warp_size: int) -> list[ExportedKernel]:
    """One export for each case of the kernel. It must pass `lw.check` without arguments."""
    variants, exports = definition.variants(), list[ExportedKernel]()
    specials = list(variants.without_arguments(warp_size, target))
    sizes = [size for size in variants.settings.specialize if len({it.sizes.get(size) for it in specials} - {None}) > 1]
    parameters = variants.signature.parameters
    constants = [each for each in parameters if isinstance(each.type, ConstType | StaticType)]
    optional = [each.name for each in parameters if each.is_optional]
    chosen = [each.name for each in constants if each.is_optional or _is_chosen_by_value(each, parameters, specials)]
    taken: set[str] = set()
    for special in specials:
        compilation = variants.typed(definition, special).compilation
        dense = Layout(tuple(array.name for array in compilation.kernel.arrays), small=True)
        general, small = (compilation.lowered(target, layout) for layout in (Layout(), dense))
        parts = [name, *map(str, special.types.values())]
        parts += [f"{size}{special.sizes[size]}" for size in sizes if size in special.sizes]
        given = [each for each in constants if each.name in chosen and each.name not in special.absent]
        parts += [constant_text(each, special) for each in given if not variables_in(each.type)]
        parts += [f"no_{each}" for each in optional if each in special.absent]
        unique_name = "_".join(parts)
        while entry_name(unique_name) in taken:
            unique_name += f"_{len(taken)}"
        taken.add(entry_name(unique_name))
        signature = with_absent(variants.signature, special.absent)
        exports.append(ExportedKernel(name, unique_name, signature, special, general, small, chosen))
    return exports


def _is_chosen_by_value(
    constant: Parameter, parameters: Sequence[Parameter], specials: Sequence[Specialisation]
) -> bool:
    """Whether an `lw.Const` has several values, which the types of the other arguments do not tell apart."""
    if not (variables := variables_in(constant.type)):
        return len({constant_text(constant, special) for special in specials}) > 1
    passed = (each for each in parameters if not each.is_optional and not isinstance(each.type, ConstType | StaticType))
    return isinstance(constant.type, StaticType) and all(variables[0] not in variables_in(each.type) for each in passed)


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
        images = {unit.stem: _images(build, unit, texts, archs) for unit in build.units}
        listed = {unit.stem: [_source_name(build, unit), *images[unit.stem]] for unit in build.units}
        written = {f"{build.path.stem}.json": manifest(build, listed)}
        written |= headers(build, {stem: list(found.values()) for stem, found in images.items()})
    binaries = {name: image for found in images.values() for name, image in found.items()}
    return binaries | {name: text.encode() for name, text in written.items()}


def _images(build: Build, unit: TranslationUnit, texts: dict[str, bytes], archs: Sequence[str]) -> dict[str, bytes]:
    binaries = toolchain(build.target).binaries(texts[_source_name(build, unit)].decode(), archs, unit.fast_math)
    return {f"{unit.stem}.{extension}": binary for extension, binary in binaries.items()}


def _source_name(build: Build, unit: TranslationUnit) -> str:
    return f"{unit.stem}.{toolchain(build.target).suffix}"
