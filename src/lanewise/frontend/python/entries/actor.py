"""Types an actor's handler as a kernel of one block, whose last scalar parameters are the fields of one message.

Each use of `ctx` becomes a `Service`. So the checks see no queue and no loop, and `lower.resident` adds both later.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Number, RecordValue, Tuple
from lanewise.frontend.python.entries.kernel import KernelInputs, TypedKernel, build, run_definition
from lanewise.frontend.python.numbers.conversions import emit_as, integer, natural
from lanewise.frontend.python.types.data import from_scalars, to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.packing import pack, unpack
from lanewise.ir.types import Record, Scalar, i64, u32, u64
from lanewise.ir.values import FALSE, TRUE, Block, Constant, Operand, Value, constant
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.mail import (
    EXTRA,
    HEADER,
    MAX_PAYLOAD_BYTES,
    PRIORITIES,
    AddressType,
    holds_address,
    type_id,
    words_of,
)
from lanewise.language.signature import with_absent
from lanewise.language.signature.specialisation import Specialisation

_ZERO, _INHERITED = Constant(i64, 0), Constant(i64, -1)
_LATEST = 1 << 62
"""No stamp is taken to be later than this, so that a clock never wraps."""


@dataclass(frozen=True)
class HandlerSignature:
    """A handler's signature, taken apart."""

    whole: s.Signature
    state: s.Signature
    """The signature without the context, the message and the addresses."""
    message: Record
    addresses: Mapping[str, AddressType]
    result: Record | None


@dataclass(frozen=True, eq=False)
class _ActorContext(FrontValue):
    protocol: HandlerSignature
    responses: dict[Record, None] = field(default_factory=dict)

    description = "an `lw.ActorContext`"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        match name:
            case "header":
                leaves = unpack(cx, HEADER, _service(cx, name, words_of(HEADER)))
                parts = {key: _whole(leaf) for (key, _), leaf in zip(HEADER.fields, leaves, strict=True)}
                return RecordValue(HEADER, parts | {"type_id": Number(parts["type_id"].operand)})
            case "pending" | "output_size" | "processed":
                return natural(*_service(cx, name, 1))
            case "should_stop":
                return Number(cx.prim("ne", *_service(cx, name, 1), 0))
            case "send" | "try_send":
                return Builtin(f"ctx.{name}", partial(self._send, name))
            case "try_recv" | "peek":
                return Builtin(f"ctx.{name}", partial(self._receive, name))
            case "hlc_now" | "hlc_tick":
                return Builtin(f"ctx.{name}", lambda cx: _stamp(cx, name))
            case "respond" | "stop" | "hlc_update":
                own: dict[str, Implementation] = {"respond": self._respond, "stop": _stop, "hlc_update": _update_clock}
                return Builtin(f"ctx.{name}", own[name])
        known = (
            "send, try_send, respond, try_recv, peek, stop, header, pending, output_size, processed, should_stop, "
            "hlc_now, hlc_tick and hlc_update"
        )
        raise cx.refuse("undefined-name", f"{self.describe()} has no `{name}`", f"it has {known}")

    def _send(
        self, op: str, cx: TypingContext, address: FrontValue, msg: FrontValue, priority: FrontValue = NONE
    ) -> FrontValue:
        if not isinstance(address, RecordValue) or not isinstance(declared := address.record, AddressType):
            help = 'add a parameter such as `to: lw.Address[Request]`, and name its actor with `bind(to="b")`'
            raise cx.refuse("type-mismatch", f"`ctx.{op}` takes an address first, not {address.describe()}", help)
        payload = _payload(cx, msg, declared.message, f"a message for this `{declared}`")
        (outlet,) = to_scalars(cx, address, declared, "an address")
        bound: Operand = FALSE
        for number, other in enumerate(self.protocol.addresses.values(), 1):
            bound = cx.prim("or", bound, cx.prim("eq", outlet, number)) if other == declared else bound
        cx.check("assertion", [bound], ("sends to an address that is none of the handler's parameters",))
        chosen = _priority(cx, priority)
        results = _collective(cx, op, op == "try_send", outlet, chosen, *payload)
        return Number(cx.prim("ne", *results, 0)) if results else NONE

    def _receive(self, op: str, cx: TypingContext) -> FrontValue:
        record = self.protocol.message
        found, *words = _collective(cx, op, 1 + words_of(record))
        return Tuple((Number(cx.prim("ne", found, 0)), from_scalars(cx, record, iter(unpack(cx, record, words)))))

    def _respond(self, cx: TypingContext, msg: FrontValue) -> FrontValue:
        if not isinstance(msg, RecordValue) or isinstance(msg, ComplexValue):
            raise cx.refuse("type-mismatch", f"a response is an `lw.Struct`, but this is {msg.describe()}")
        payload = _payload(cx, msg, msg.record, "a response")
        self.responses[msg.record] = None
        _collective(cx, "respond", 0, Constant(i64, EXTRA if self.protocol.result else 0), _ZERO, *payload)
        return NONE

    def deliver(self, cx: TypingContext, value: FrontValue) -> None:
        """Makes the response of the value that the handler returns."""
        record = self.protocol.result
        if value == NONE and (record is None or self.protocol.whole.optional_result):
            return
        if record is None:
            help = "annotate the response's type, as in `-> Response`"
            raise cx.refuse("type-mismatch", f"this handler declares no response, but returns {value.describe()}", help)
        if value == NONE:
            help = f"return a `{record}` on every path, or write `-> {record} | None`"
            raise cx.refuse("type-mismatch", f"the response is a {record}, but this path returns `None`", help)
        _service(cx, "result", 0, *_payload(cx, value, record, "the response"))


def _service(cx: TypingContext, op: str, count: int, *args: Operand) -> tuple[Value, ...]:
    results = tuple(Value(i64) for _ in range(count))
    cx.add(n.Service(cx.span, results, op, args))
    return results


def _collective(cx: TypingContext, op: str, count: int, *args: Operand) -> tuple[Value, ...]:
    """A service that the whole block must call. An unused vote makes the check of collectives enforce that."""
    cx.add(n.Collective(cx.span, (Value(TRUE.type),), "any", Block(), (TRUE,), spelling=f"ctx.{op}"))
    return _service(cx, op, count, *args)


def _stop(cx: TypingContext) -> FrontValue:
    _collective(cx, "stop", 0)
    return NONE


def _check_payload(cx: TypingContext, record: Record) -> None:
    if holds_address(record):
        help = "an address means something only to its own actor: send a number, and choose an address by it"
        raise cx.refuse("unsupported", f"`{record}` cannot travel, since it holds an address", help)
    if record.size > MAX_PAYLOAD_BYTES:
        message = f"`{record}` has {record.size:,} bytes, and a message may have {MAX_PAYLOAD_BYTES:,}"
        help = "split it into several messages, or keep the data in an array and send its index"
        raise cx.refuse("payload-too-large", message, help)


def _payload(cx: TypingContext, value: FrontValue, record: Record, role: str) -> list[Operand]:
    """The scalars that send a record: its type's id, its size in bytes, and its contents in 64-bit words."""
    _check_payload(cx, record)
    words = pack(cx, record, to_scalars(cx, value, record, role))
    return [constant(i64, type_id(record)), Constant(i64, record.size), *words]


def _priority(cx: TypingContext, value: FrontValue) -> Operand:
    if value == NONE:
        return _INHERITED
    given = integer(cx, value, "a priority")
    low, high = given.known_range or (0, PRIORITIES)
    if high < 0 or low >= PRIORITIES:
        raise cx.refuse("type-mismatch", f"a priority is 0 to {PRIORITIES - 1}, not {low}")
    operand = emit_as(cx, given, i64)
    message = ("sends with priority ", n.Formatted(operand), f", but a priority is 0 to {PRIORITIES - 1}")
    cx.check("assertion", [cx.prim("in_range", operand, PRIORITIES)], message)
    return operand


def _whole(operand: Operand) -> Number:
    """Ids and stamps stay below 2^63, so they go into an `i64` with no conversion written."""
    return Number(operand, within=(0, min(operand.type.highest, i64.highest)))


def _stamp(cx: TypingContext, op: str, *args: Operand) -> FrontValue:
    types: tuple[Scalar, ...] = (u64, u64, u32)
    words = _service(cx, op, len(types), *args)
    return Tuple(tuple(_whole(cx.convert(word, to)) for word, to in zip(words, types, strict=True)))


def _update_clock(cx: TypingContext, stamp: FrontValue) -> FrontValue:
    if not isinstance(stamp, Tuple) or len(stamp.items) != 3:
        raise cx.refuse("type-mismatch", f"a stamp is `(wall, logical, node)`, but this is {stamp.describe()}")
    parts = []
    for item in stamp.items[:2]:
        given = integer(cx, item, "each part of a stamp")
        is_unsigned = isinstance(given, Number) and given.type is u64
        operand = emit_as(cx, given, u64) if is_unsigned else cx.prim("max", emit_as(cx, given, i64), 0)
        parts.append(cx.convert(cx.prim("min", operand, _LATEST), i64))
    return _stamp(cx, "hlc_update", *parts)


def build_handler(
    definition: Definition, protocol: HandlerSignature, fixed: Specialisation
) -> tuple[TypedKernel, tuple[Record, ...]]:
    """The kernel, and the types of the responses that it may give."""
    mailbox = _ActorContext(protocol, {} if protocol.result is None else {protocol.result: None})
    context, message, *_ = protocol.whole.parameters

    def body(inputs: KernelInputs) -> None:
        cx = inputs.cx
        cx.constant_grid = (1, 1, 1)
        state = with_absent(protocol.state, fixed.absent)
        given = {parameter.name: inputs.argument(parameter) for parameter in state.parameters}
        for number, (name, address) in enumerate(protocol.addresses.items(), 1):
            given[name] = from_scalars(cx, address, iter([Constant(i64, number)]))
        given |= {context.name: mailbox, message.name: inputs.argument(message)}
        with cx.at(message.span), cx.reporting():
            _check_payload(cx, protocol.message)
        cx.frame.deliver = partial(mailbox.deliver, cx)
        run_definition(inputs, given)

    typed = build(definition, replace(protocol.whole, result=None), fixed, body)
    return typed, tuple(mailbox.responses)
