"""Writes the manifest: JSON that tells a host in any language how to launch each entry and read its reports."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, assert_never

from lanewise.codegen.cxx.parameters import parameters_of
from lanewise.codegen.export.model import (
    FORMAT,
    GENERATED_MARKER,
    Build,
    ExportedKernel,
    TranslationUnit,
    constant_text,
)
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import Site
from lanewise.ir.types import Field, Scalar, fields_of
from lanewise.ir.values import Buffer
from lanewise.logic.poly import Poly


def manifest(build: Build, files: Mapping[str, Sequence[str]]) -> str:
    """`files` maps each unit's stem to the names of its source and its binaries."""
    whole = {
        "comment": GENERATED_MARKER,
        "format": FORMAT,
        "target": build.target,
        "warp_size": build.warp_size,
        "kernels": [_kernel(export, unit, files[unit.stem]) for unit in build.units for export in unit.exports],
        "sites": list(map(_site, build.sites)),
    }
    return json.dumps(whole, indent=2) + "\n"


def _kernel(export: ExportedKernel, unit: TranslationUnit, files: Sequence[str]) -> dict[str, Any]:
    kernel, (general, dense) = export.general, export.entries
    return {
        "name": export.name,
        "entry": general,
        "dense_entry": dense,
        "files": files,
        "fast_math": unit.fast_math,
        "block": kernel.block,
        "grid": kernel.grid and list(map(str, kernel.grid)),
        "requires": [f"{each.left} {each.relation} {each.right}" for each in kernel.requires],
        "may_alias": kernel.settings.may_alias,
        "parameters": list(_parameters(kernel)),
        "case": _case(export),
    }


def _case(export: ExportedKernel) -> dict[str, Any]:
    special = export.special
    given = (each for each in export.signature.parameters if each.name in special.constants.keys() - special.absent)
    constants = {each.name: constant_text(each, special) for each in given}
    return {"sizes": dict(special.sizes), "constants": constants, "absent": sorted(special.absent)}


def _parameters(kernel: Kernel) -> Iterator[dict[str, Any]]:
    offset = 0
    for role, scalar, position, axis in parameters_of(kernel, exported=True):
        size = scalar.size if scalar else 8
        offset += -offset % size
        found: dict[str, Any] = {"name": role, "role": role, "type": str(scalar or "pointer"), "offset": offset}
        offset += size
        match role:
            case "size":
                found["name"] = list(kernel.sizes)[position]
            case "scalar":
                found["name"] = (value := kernel.scalars[position]).name
                if value in kernel.index_bounds:
                    found["index_below"] = str(kernel.index_bounds[value])
            case "stride":
                found |= {"name": kernel.arrays[position].name, "axis": axis}
            case "array":
                array = kernel.arrays[position].declared or kernel.arrays[position]
                found |= {"name": array.name, "element": _element(array), "written": array.writable}
                found["shape"] = list(map(str, array.shape))
                if array.index_bound is not None:
                    found["index_below"] = str(array.index_bound)
            case "failed" | "failure" | "prints":
                pass
            case _:
                assert_never(role)
        yield found


def _element(array: Buffer) -> dict[str, Any]:
    element, bounds = array.element, array.trusted_bounds
    found: dict[str, Any] = {"type": str(element), "size": element.size, "alignment": element.alignment}
    if not isinstance(element, Scalar):
        found["fields"] = [_field(field, bounds.get(field.path)) for field in fields_of(element)]
    return found


def _field(field: Field, bound: Poly | None) -> dict[str, Any]:
    found: dict[str, Any] = {"name": ".".join(field.path), "type": str(field.type), "offset": field.offset}
    if field.axes:
        found |= {"shape": [axis.extent for axis in field.axes], "strides": [axis.stride for axis in field.axes]}
    return found if bound is None else found | {"index_below": str(bound)}


def _site(site: Site) -> dict[str, Any]:
    values = ({"type": str(scalar), "format": spec} for scalar, spec in zip(site.types, site.specs, strict=True))
    message = [next(values) if part is None else part for part in site.parts]
    return {"code": site.code, "file": site.span.file, "line": site.span.line, "message": message}
