"""An actor's handler as a definition: how it is read, checked and compiled. `lanewise.actors` runs it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

from lanewise.definitions.driver.compilation import Compilation, compiling
from lanewise.definitions.driver.settings import defaults_without
from lanewise.definitions.driver.variants import Specialisable, Variant, Variants
from lanewise.devices.registry import Target
from lanewise.diagnostics.diagnostic import Diagnostic, diagnose
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.ir.kernel import Kernel, Layout
from lanewise.ir.printer import print_kernel
from lanewise.ir.types import Complex, Record
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.mail import AddressType, type_id
from lanewise.language.signature.flattening import MOST_BYTES_BY_VALUE, with_bundles
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import Specialisation
from lanewise.language.struct import why_no_layout
from lanewise.logic.poly import Poly
from lanewise.runtime import cache
from lanewise.runtime.arguments.binding import Binder

if TYPE_CHECKING:
    from lanewise.frontend.python.entries.actor import HandlerSignature
    from lanewise.frontend.python.entries.kernel import TypedKernel

SETTINGS = {"capacity": 1024, "kernel_id": None, "node_id": None, **defaults_without("threads", "grid")}
_RANGES = {"capacity": (1, 1 << 20), "kernel_id": (1, (1 << 63) - 1), "node_id": (0, (1 << 32) - 1)}


def whole_setting(name: str, written: object, bounds: tuple[int, int] | None = None) -> int:
    low, high = bounds or _RANGES[name]
    if not isinstance(written, Integral) or isinstance(written, bool) or not low <= int(written) <= high:
        raise ArgumentError("bad-setting", name, f"a whole number from {low} to {high:,}", repr(written))
    return int(written)


class HandlerCompilation(Compilation):
    """The checks see the handling of one message. Lowering first wraps that in the loop that takes messages."""

    def __init__(self, kernel: Kernel, message: Record, responses: tuple[Record, ...]) -> None:
        super().__init__(kernel)
        self.message, self.responses = message, responses

    @cached_property
    def _key(self) -> str:
        return cache.key_of(print_kernel(self.kernel, spans=True), "actor", str(type_id(self.message)))

    def lowered(self, target: Target, layout: Layout) -> Kernel:
        with compiling(self.kernel.name):
            from lanewise.definitions.driver import pipeline
            from lanewise.lower.resident import MEM, OWN, make_resident

            layout = replace(layout, unit_stride=(*layout.unit_stride, MEM, OWN))
            return pipeline.lower(make_resident(self.checked(), self.message), target, layout)


class _StateBinder(Binder):
    """Binds the arguments of an actor's `bind`. It ignores the addresses among them, and binds only the state."""

    protocol: HandlerSignature

    def by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = [each.name for each in self.protocol.whole.parameters[2:] if not each.keyword_only]
        if len(args) > len(names):
            expected = f"at most {len(names)} positional arguments"
            raise ArgumentError("type-mismatch", self.protocol.whole.name, expected, str(len(args)))
        given = dict(zip(names, args, strict=False))
        if twice := sorted(given.keys() & kwargs.keys()):
            raise ArgumentError("type-mismatch", twice[0], "one argument", "one by position and one by name")
        return given | dict(kwargs)

    def read(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Hashable, ...], Sequence[Any], list[int], list[Any]]:
        given = self.by_name(args, kwargs)
        return super().read((), {name: value for name, value in given.items() if name not in self.protocol.addresses})


class HandlerVariants(Variants):
    """`signature` has only the parameters that are the actor's state. `protocol` has the rest."""

    binder: _StateBinder

    def __init__(self, definition: Definition) -> None:
        self.protocol = _protocol(read_signature(definition, allow_optional=True))
        given = {name: definition.settings.get(name, SETTINGS[name]) for name in _RANGES}
        self.capacity = whole_setting("capacity", given.pop("capacity"))
        self.ids = {name: whole_setting(name, value) for name, value in given.items() if value is not None}
        super().__init__(definition, self.protocol.state)
        self.binder = _StateBinder(
            self.written, self.settings.requires, self.settings.checks.may_alias, self.settings.launch_sizes()
        )
        self.binder.protocol = self.protocol
        self._responses: tuple[Record, ...] = ()

    def _with_own_launch(
        self, special: Specialisation, sizes: Mapping[str, int], target: Target | None
    ) -> Specialisation:
        return replace(special, grid=(Poly.of(1), Poly.of(1), Poly.of(1)))

    def _build(self, definition: Definition, chosen: Specialisation) -> TypedKernel:
        from lanewise.frontend.python.entries.actor import build_handler
        from lanewise.lower.resident import mark_per_thread_requests

        typed, self._responses = build_handler(definition, self.protocol, chosen)
        return replace(typed, kernel=typed.kernel and mark_per_thread_requests(typed.kernel))

    def _type(self, definition: Definition, chosen: Specialisation) -> Variant:
        variant = super()._type(definition, chosen)
        compilation = HandlerCompilation(variant.compilation.kernel, self.protocol.message, self._responses)
        return variant._replace(compilation=compilation)


def _protocol(whole: s.Signature) -> HandlerSignature:
    from lanewise.frontend.python.entries.actor import HandlerSignature

    if isinstance(whole.result, s.AnyType):
        whole = replace(whole, result=None)
    if problems := list(_problems(whole)):
        raise CompileError(problems)
    _, message, *further = whole.parameters
    addresses = {each.name: each.type for each in further if isinstance(each.type, AddressType)}
    state = replace(whole, parameters=tuple(each for each in further if each.name not in addresses), result=None)
    state = with_bundles(state, MOST_BYTES_BY_VALUE)
    whole = replace(
        whole, parameters=tuple({each.name: each for each in (*whole.parameters, *state.parameters)}.values())
    )
    assert isinstance(message.type, Record) and isinstance(whole.result, Record | None)
    return HandlerSignature(whole, state, message.type, addresses, whole.result)


def _problems(whole: s.Signature) -> Iterator[Diagnostic]:
    shape = f"write `def {whole.name}(ctx: lw.ActorContext, msg: Request, ...) -> Response`"
    if len(whole.parameters) < 2 or not isinstance(whole.parameters[0].type, s.AnyType):
        yield diagnose("type-mismatch", whole.span, "a handler takes its context and its message first", help=shape)
        return
    _, message, *further = whole.parameters
    wrap = "wrap it in one, as in `class Request(lw.Struct): value: f32`"
    for declared, span in ((message.type, message.span), (whole.result, whole.span)):
        if isinstance(declared, s.BundleType):
            text = f"`{declared}` cannot be a message, since {why_no_layout(declared.struct)}"
            yield diagnose("type-mismatch", span, text, help="give each array in it a constant size")
            return
    if not isinstance(message.type, Record) or isinstance(message.type, Complex):
        text = f"a message is an `lw.Struct` of scalars and records, and `{message.name}` is not"
        yield diagnose("type-mismatch", message.span, text, help=wrap)
    if not isinstance(whole.result, Record | None) or isinstance(whole.result, Complex):
        text = "a handler's result is annotated as an `lw.Struct` of scalars and records, or as `None`"
        yield diagnose("type-mismatch", whole.span, text, help=shape)
    for parameter in further:
        if not isinstance(parameter.type, AddressType) and any(
            isinstance(each, AddressType) for each in s.types_within(parameter.type)
        ):
            text = f"`{parameter.name}` holds an address, and only a parameter itself can be one"
            yield diagnose("unsupported", parameter.span, text, help="give each address a parameter of its own")


class Handler(Specialisable[HandlerVariants]):
    known_settings = SETTINGS
    variants_type = HandlerVariants
