"""Writes a build's C++ headers: a class with a launcher for each kernel, the binaries, and copies of `host/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files

from lanewise.codegen.export import literals
from lanewise.codegen.export.launchers import HostTypes, LauncherPrinter, header_names, launcher
from lanewise.codegen.export.model import FORMAT, GENERATED_MARKER, Build, TranslationUnit

_SUPPORT = f"lanewise/format{FORMAT}"
_COMMON_HEADERS = ("errors", "arrays", "call", "reports", "module")
_NOTICE = f"// {GENERATED_MARKER}. The next build replaces it."

_HEADER = """\
{notice}
#pragma once

#include <optional>
#include <string_view>

#include "{support}/{target}.hpp"

namespace lanewise::exported::{namespace} {{

#include "{data}"

{records}// Loads the kernels on the current GPU. A launch returns at once, and `synchronize()` reports its failure.
class Kernels : public lanewise::host::Module<lanewise::host::{driver}> {{
public:
    Kernels() : Module(lw_units(), lw_sites()) {{}}

{launchers}
}};

}}
"""


def headers(build: Build, images: Mapping[str, Sequence[bytes]]) -> dict[str, str]:
    """Each header's text, by file name. `images` maps each unit's stem to its binaries, in the order to try them."""
    names, namespace = header_names(), header_names().fresh(build.path.stem)
    exports = [export for unit in build.units for export in unit.exports]
    functions = {name: names.fresh(name) for name in dict.fromkeys(export.name for export in exports)}
    types = HostTypes(names)
    overloads: dict[tuple[str, ...], dict[int, LauncherPrinter]] = {}
    for number, export in enumerate(exports):
        printer = LauncherPrinter(export, types)
        overloads.setdefault((functions[export.name], *printer.declared), {})[number] = printer
    launchers = [launcher(name, cases) for (name, *_), cases in overloads.items()]
    data = f"{namespace}.data.hpp"
    header = _HEADER.format(
        notice=_NOTICE,
        support=_SUPPORT,
        target=build.target,
        namespace=namespace,
        data=data,
        records="".join(f"{declaration}\n\n" for declaration in types.declarations),
        driver=build.target.capitalize(),
        launchers="\n\n".join(launchers),
    )
    host = files("lanewise.codegen.export") / "host"
    support = {
        f"{_SUPPORT}/{name}.hpp": f"{_NOTICE}\n{(host / f'{name}.hpp').read_text('utf-8')}"
        for name in (*_COMMON_HEADERS, build.target)
    }
    return {**support, data: _data(build, images), f"{build.path.stem}.hpp": header}


def _data(build: Build, images: Mapping[str, Sequence[bytes]]) -> str:
    arrays, units = list[str](), list[str]()
    for number, unit in enumerate(build.units):
        named = {f"lw_image{number}_{k}": image for k, image in enumerate(images[unit.stem])}
        arrays += map(literals.byte_array, named, named.values())
        units.append(f"{{{{{', '.join(named)}}}, {{{_entries(unit)}}}}}")
    tables = [_table("Unit", "lw_units", units), _table("Site", "lw_sites", list(map(literals.site, build.sites)))]
    return "\n\n".join([_NOTICE, *tables[1:], *arrays, tables[0]]) + "\n"


def _entries(unit: TranslationUnit) -> str:
    rows = (
        f"{{{', '.join(map(literals.string, export.entries))}, {{{', '.join(map(str, export.general.block))}}}}}"
        for export in unit.exports
    )
    return ", ".join(rows)


def _table(row: str, function: str, rows: Sequence[str]) -> str:
    body = "".join(f"        {text},\n" for text in rows)
    return f"inline std::vector<lanewise::host::{row}> {function}() {{\n    return {{\n{body}    }};\n}}"
