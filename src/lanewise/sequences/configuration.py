"""A sequence's properties and options as data: a table for each step, in a dict, in TOML or in JSON."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lanewise.definitions.kernel import Kernel
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.ir.types import SCALARS, Complex, FixedArray, Member, Record, Scalar, TupleType, boolean
from lanewise.language import signature as s
from lanewise.language.signature.flattening import MOST_BYTES_BY_VALUE
from lanewise.language.signature.statics import StaticValue, is_such_a_value, spelt_type, wanted
from lanewise.language.struct import Struct, as_tuple, class_of, is_bundle
from lanewise.runtime.arguments.functions import static_argument
from lanewise.runtime.arguments.scalars import brief, converter
from lanewise.sequences.steps import Step, frozen
from lanewise.sequences.wiring import WiredStep, Wiring, suggestion, written_signature

Made = TypeVar("Made")
_OPTIONS = "options"
_PLAIN_OPTIONS = ("block", "tile", "halo", "boundary", "strict", "check_bounds", "fast_math")


def _bad(key: str, expected: str, got: str, help: str = "") -> ArgumentError:
    return ArgumentError("bad-config", key, expected, got, help)


def reconfigured(wiring: Wiring, configuration: Any, build: Callable[[tuple[Step, ...]], Made]) -> Made:
    is_file = isinstance(configuration, str | os.PathLike)
    tables = _read(Path(configuration)) if is_file else configuration
    try:
        return _built(wiring, tables, build)
    except ArgumentError as error:
        where = f"{os.fspath(configuration)}: " if is_file else ""
        error.code, error.message = "bad-config", where + error.message
        raise


def _read(path: Path) -> Any:
    kind = path.suffix.lower()
    if kind not in (".toml", ".json"):
        raise _bad(str(path), "a file whose name ends in .toml or .json", "another name")
    text = ""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text) if kind == ".toml" else json.loads(text, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise _bad(str(path), "text in UTF-8", f"another encoding ({error.reason})", "save it as UTF-8") from None
    except OSError as error:
        raise _bad(str(path), "a file that can be read", str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        # Before Python 3.14, `tomllib` gives the line only at the end of its message.
        found = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        number = int(found[1]) if found else getattr(error, "lineno", 0)
        lines = text.split("\n")[number - 1 : number]
        # `repr` shows a character that is otherwise invisible, such as a no-break space.
        help = "".join(f"that line is {line[:100]!r}" for line in lines)
        raise _bad(str(path), kind[1:].upper(), f"a syntax error: {error}", help) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice")
        table[key] = value
    return table


def _built(wiring: Wiring, tables: Any, build: Callable[[tuple[Step, ...]], Made]) -> Made:
    if not isinstance(tables, Mapping):
        raise _bad("configuration", "a table of steps, or the path of a file", brief(tables))
    known = {wired.name: wired for wired in wiring.steps}
    for name, table in tables.items():
        if name not in known:
            raise _bad(str(name), "the name of a step", "another name", suggestion(str(name), known, "the steps are"))
        if not isinstance(table, Mapping):
            raise _bad(name, "a table of properties", brief(table))
    try:
        return build(tuple(_configured(wired, tables.get(wired.name, {})) for wired in wiring.steps))
    except CompileError as error:
        # The sequence was valid before, so an error at a step comes from a configured value. An error within a kernel
        # is left as it is.
        if error.diagnostics[0].span in [wired.step.span for wired in wiring.steps]:
            raise _bad("configuration", "values that fit the steps", f"this fault: {error.message}") from None
        raise


def _properties(wired: WiredStep) -> dict[str, tuple[s.ParameterType, Any]]:
    step = wired.step
    return {
        each.name: (
            each.type,
            step.properties.get(each.name, None if each.is_optional and each.default is s.NO_DEFAULT else each.default),
        )
        for each in written_signature(step.definition).parameters
        if each.name not in step.wires and each.name not in wired.outs
    }


def _configured(wired: WiredStep, table: Mapping[str, Any]) -> Step:
    step, properties, changed = wired.step, _properties(wired), {}
    optional = {each.name for each in written_signature(step.definition).parameters if each.is_optional}
    for name, value in table.items():
        key = f"{wired.name}.{name}"
        if name in properties and not (name == _OPTIONS and isinstance(value, Mapping)):
            changed[name] = None if value is None and name in optional else _value(key, value, *properties[name], wired)
        elif name == _OPTIONS:
            if not isinstance(value, Mapping):
                raise _bad(key, "a table of settings, such as {block = 128}", brief(value))
            try:
                step = step.options(**{str(setting): it for setting, it in value.items()})
                step.definition.variants()
            except ArgumentError as error:
                raise _bad(f"{key}.{error.parameter}", error.expected, error.got, error.help) from None
        elif name in step.wires or name in wired.outs:
            raise _bad(key, "a property", "a parameter that is wired to a buffer", "wiring is changed in the program")
        else:
            help = suggestion(str(name), [*properties, _OPTIONS], "its properties are")
            raise _bad(key, "a property of this step", "another name", help)
    return replace(step, properties={**step.properties, **changed})


def _value(key: str, value: Any, declared: s.ParameterType, old: Any, wired: WiredStep) -> Any:
    """Converts a value as a file holds it: a list stands for a tuple or an array, and a table for a record."""
    if isinstance(declared, s.StaticType):
        return _static_value(key, value, declared)
    if isinstance(declared, s.BundleType) and isinstance(value, Mapping) and declared.struct._record.fields:
        return _data_value(key, value, declared.struct._record)
    if isinstance(declared, s.ArrayType) and isinstance(value, list):
        element = wired.binding.element(declared)

        def rows(part: Any, depth: int) -> Any:
            if depth == 0:
                item = _data_value(key, part, element)
                return as_tuple(item)
            if not isinstance(part, list):
                raise _bad(key, f"lists that are {len(declared.shape)} deep, for {declared}", brief(part))
            return [rows(each, depth - 1) for each in part]

        try:
            value = np.array(rows(value, len(declared.shape)), element.dtype)
        except ValueError:
            raise _bad(key, "rows of one length", "rows of several") from None
    data = s.passed_type(declared, wired.binding.types)
    if data is not None:
        return _data_value(key, value, data)
    if isinstance(declared, s.AnyType) and type(old) in (bool, int, float, str):
        kind = Real if type(old) is float else type(old)
        if not isinstance(value, kind) or isinstance(value, bool) != isinstance(old, bool):
            raise _bad(key, f"a {type(old).__name__}, like {old!r}", brief(value))
    return frozen(key, tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value)


def _static_value(key: str, value: Any, declared: s.StaticType) -> Any:
    """A file names an enum's member or a scalar type."""
    named = SCALARS if declared.kind is type else {str(StaticValue(each)): each for each in declared.choices}
    if type(value) is str and not is_such_a_value(declared, value):
        if value not in named and named:
            raise _bad(key, wanted(declared), repr(value), suggestion(value, named, "the names are"))
        value = named.get(value, value)
    static_argument(key, declared, value)
    return value


def _data_value(key: str, value: Any, data: Member | TupleType) -> Any:
    if isinstance(data, FixedArray):
        if not isinstance(value, list | tuple | np.ndarray) or len(value) != data.shape[0]:
            raise _bad(key, f"a list of {data.shape[0]}", brief(value))
        return [_data_value(f"{key}[{k}]", item, data.row) for k, item in enumerate(value)]
    if isinstance(data, Complex) and isinstance(value, str):
        with suppress(ValueError):
            value = complex(value)
    if isinstance(data, TupleType) and isinstance(value, list | tuple) and len(value) == len(data.items):
        value = tuple(_data_value(f"{key}[{k}]", *pair) for k, pair in enumerate(zip(value, data.items, strict=True)))
    elif type(data) is Record and isinstance(value, Mapping):
        fields = dict(data.fields)
        for name in value.keys() - fields.keys():
            help = suggestion(str(name), fields, "its fields are")
            raise _bad(f"{key}.{name}", f"a field of {data}", "another name", help)
        value = class_of(data)(**{name: _data_value(f"{key}.{name}", it, fields[name]) for name, it in value.items()})
    elif isinstance(value, bool) and data is not boolean:
        raise _bad(key, str(data), brief(value))
    converter(key, data)(value)
    return value


def as_toml(wiring: Wiring) -> str:
    """The current configuration as TOML. A value that TOML cannot hold is shown in a comment."""
    lines = []
    for wired in wiring.steps:
        lines.append(f"[{_key(wired.name)}]")
        for name, (declared, value) in _properties(wired).items():
            if isinstance(declared, s.StaticType):
                value = _as_named(value, declared)
            try:
                lines.append(f"{_key(name)} = {_literal(value)}")
            except TypeError:
                lines.append(f"# {_key(name)} is {' '.join(brief(value).split())}")
        definition = wired.step.definition
        options = {name: value for name, value in definition.settings.items() if name in _PLAIN_OPTIONS}
        if type(definition) is Kernel:
            options = {"block": definition.known_settings["block"]} | options
        shown = list(_entries(options))
        lines += [f"{_OPTIONS} = {{{', '.join(shown)}}}"] * (bool(shown) and _OPTIONS not in _properties(wired)) + [""]
    return "\n".join(lines)


def _as_named(value: Any, declared: s.StaticType) -> Any:
    """The inverse of `_static_value`."""
    if declared.kind is type and isinstance(scalar := spelt_type(value), Scalar):
        return scalar.name
    return value.name if isinstance(value, Enum) and value in declared.choices else value


def _entries(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        with suppress(TypeError):
            yield f"{name} = {_literal(value)}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _literal(name)


def _as_lists(field: Any) -> Any:
    return field.tolist() if isinstance(field, np.ndarray) and not field.dtype.names else field


def _literal(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, Real):
        return str(int(value)) if isinstance(value, Integral) else repr(float(value))
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, complex | np.complexfloating):
        return _literal(repr(complex(value)).strip("()"))
    if isinstance(value, Struct):
        fields = vars(value)
        if not is_bundle(type(value)) and value._record.size <= MOST_BYTES_BY_VALUE:
            fields = {name: _as_lists(part) for name, part in fields.items()}
        return f"{{{', '.join(f'{_key(name)} = {_literal(part)}' for name, part in fields.items())}}}"
    raise TypeError
