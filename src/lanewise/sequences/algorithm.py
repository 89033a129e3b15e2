"""`@lw.algorithm`: plain Python with a typed signature, which each call is checked against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from lanewise.definitions.driver.report import Report
from lanewise.definitions.driver.settings import check_names
from lanewise.definitions.driver.variants import Variants
from lanewise.diagnostics.errors import ArgumentError
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.flattening import flat_signature, flat_types, flat_values, with_only_bundles
from lanewise.language.signature.reading import read_signature, read_type
from lanewise.language.sizes import UNKNOWN
from lanewise.language.spellings import ArraySpelling, Spelling
from lanewise.logic.poly import Poly
from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import Binder
from lanewise.runtime.arguments.matching import ArgumentMatcher
from lanewise.runtime.arguments.scalars import brief
from lanewise.runtime.arrays import DeviceArray, transfer, view_of
from lanewise.runtime.arrays.outputs import new_output
from lanewise.runtime.arrays.views import View, host_view

_SETTINGS = {"requires": ()}


class Algorithm(Definition):
    _written: s.Signature | None = None
    _variants: Variants | None = None

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        check_names(settings, _SETTINGS)
        super().__init__(function, settings)

    @property
    def written(self) -> s.Signature:
        """The signature as the user wrote it, before records and tuples of arrays are flattened."""
        self._written = self._written or with_only_bundles(read_signature(self, read_one=_type_or_anything))
        return self._written

    def variants(self) -> Variants:
        self._variants = self._variants or Variants(self, flat_signature(self.written))
        return self._variants

    def checked(self) -> Report:
        self.variants()
        return Report()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Checks the arguments and passes them on unchanged. Gives the function's result, or else its `Out`s."""
        parameters, binder = self.written.parameters, self.variants().binder
        arranged = ArgumentMatcher(self.written).arrange(args, kwargs)
        given = {each.name: value for each, value in zip(parameters, arranged, strict=True)}
        flat = tuple(part for each in parameters for part in flat_values(each.name, each.type, given[each.name]))
        forms, values, addresses, owners = binder.read(flat, {})
        binding = binder.bind(forms, values)
        binding.check_contents(values, addresses, owners)
        for array in binding.arrays:
            if not array.is_given:
                given[array.name] = new_output(array.form, array.shape, values, targets.current_stream())[0]
        result = self.invoke(list(given.values()))
        outs = [given[array.name] for array in binding.arrays if array.declared.mode == "Out"]
        return result if result is not None or not outs else outs[0] if len(outs) == 1 else tuple(outs)

    def invoke(self, arguments: Sequence[Any]) -> Any:
        keywords = [parameter.name for parameter in self.written.parameters if parameter.keyword_only]
        cut = len(arguments) - len(keywords)
        returned = self.function(*arguments[:cut], **dict(zip(keywords, arguments[cut:], strict=True)))
        if returned is not None and self.written.result in (None, s.AnyType()):
            self._refuse_undeclared(returned, arguments)
        return returned

    def _refuse_undeclared(self, returned: Any, arguments: Sequence[Any]) -> None:
        """Refuses any result but the `Out`s. A caller would otherwise get zeros in place of the returned array."""
        given = zip(self.written.parameters, arguments, strict=True)
        outs = {each.name: value for each, value in given if getattr(each.type, "mode", None) == "Out"}
        if not outs and self.written.result is not None:
            return
        items = returned if isinstance(returned, tuple) else (returned,)
        if not all(any(item is out for out in outs.values()) for item in items):
            fill = "".join(f"fill `{name}` in place, as in `{name}[...] = value`, or " for name in list(outs)[:1])
            help = f"{fill}declare the result, as in `-> Array[f32, n]`"
            expected = "None, since it declares no result"
            raise ArgumentError("type-mismatch", f"the result of {self.name}", expected, brief(returned), help)


def _type_or_anything(written: object) -> s.ParameterType:
    """An algorithm's property may have any Python type, but a faulty lanewise type is still an error."""
    try:
        return read_type(written)
    except s.BadAnnotation:
        if isinstance(written, Spelling) or _mentions_array(written):
            raise
        return s.AnyType()


def _mentions_array(written: object) -> bool:
    inner = (written.argument,) if isinstance(written, Spelling) else get_args(written)
    return isinstance(written, ArraySpelling) or any(map(_mentions_array, inner))


def algorithm(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Marks a plain Python function as a step for an `lw.Sequence`.

    Its `Array` and `Out` parameters arrive as NumPy arrays, or under `lw.OnDevice[...]` as `lw.DeviceArray`s.
    """
    check_names(settings, _SETTINGS)
    return (lambda decorated: Algorithm(decorated, settings)) if function is None else Algorithm(function, settings)


class AlgorithmCall:
    """Calls an algorithm from a plan, checks its results, and gives their scalars and then their arrays."""

    def __init__(self, definition: Algorithm, result: s.ParameterType | None, target: str) -> None:
        """`result` is None if the sequence does not use it."""
        self.name, self._definition, self._result, self._target = definition.name, definition, result, target
        self._declared = [parameter.type for parameter in definition.written.parameters]
        flat = definition.variants().signature.parameters
        self._launches = any(getattr(each.type, "on_device", False) for each in flat)
        self.known_sizes: list[str] = []
        if result is not None:
            # The results are bound as if they were arguments, together with the sizes that are already known.
            span = definition.written.span
            parts = [s.Parameter(*part, span) for part in flat_types(f"the result of {self.name}", result)]
            self.known_sizes = sorted(name for name in s.size_names(result) if not name.startswith(UNKNOWN))
            sizes = [s.Parameter(name, s.SizeType(Poly.of(name)), span) for name in self.known_sizes]
            self._binder = Binder(s.Signature(self.name, span, (*sizes, *parts), None))

    def __call__(self, *given: Any) -> list[Any] | None:
        """Takes the algorithm's arguments, and then `known_sizes`."""
        arguments = [_as_argument(declared, value) for declared, value in zip(self._declared, given, strict=False)]
        if self._launches:
            with targets.target(self._target, warp_size=targets.chosen().warp_size):
                returned = self._definition.invoke(arguments)
        else:
            returned = self._definition.invoke(arguments)
        if self._result is None:
            return None
        flat = (*given[len(arguments) :], *flat_values(f"the result of {self.name}", self._result, returned))
        if any(value is None for value in flat):
            raise ArgumentError("type-mismatch", f"the result of {self.name}", "what it declares", "None")
        forms, values, addresses, owners = self._binder.read(flat, {})
        binding = self._binder.bind(forms, values)
        scalars = binding.check_contents(values, addresses, owners)
        views = (View(addresses[k], array.form, owners[k]) for k, array in enumerate(binding.arrays))
        # A result may be a view of an argument, whose memory is about to be used again.
        return [*scalars, *(host_view(np.array(transfer.read(view, targets.current_stream()))) for view in views)]


def _as_argument(declared: s.ParameterType, value: Any) -> Any:
    """An argument as the algorithm receives it: read-only if it is an `Array`, and wrapped if it is `OnDevice`."""
    if isinstance(declared, s.ArrayType) and value is not None:
        if declared.mode == "Array" and isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        if not declared.on_device:
            return value
        address, form, owner = view_of("", value)
        return DeviceArray(View(address, form._replace(kind="lanewise", writable=declared.mode != "Array"), owner))
    if isinstance(declared, s.BundleType):
        return declared.struct(*map(_as_argument, declared.items, vars(value).values()))
    return tuple(map(_as_argument, declared.items, value)) if isinstance(declared, s.TupleOf | s.ZippedType) else value
