"""Checks the actors of a system against their arguments and each other. Nothing runs or is written here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, permutations
from typing import Any

from lanewise.actors.payloads import Codec, codec_finder
from lanewise.definitions.actors.handler import Handler, HandlerCompilation, whole_setting
from lanewise.devices.base import Device
from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.kernel import Layout
from lanewise.language.signature import NO_DEFAULT
from lanewise.library.mail import layout as at
from lanewise.runtime.arguments.aliasing import check_disjoint
from lanewise.runtime.arguments.binding import Binding, BoundArray
from lanewise.runtime.arguments.scalars import Leaves, brief
from lanewise.runtime.arrays.views import View
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.placement import device_for, layout_of
from lanewise.runtime.targets import chosen

_MOST_ACTORS = (1 << at.RECEIVER_BITS) - 1


@dataclass
class ActorState:
    """One actor's bound arguments, apart from its addresses."""

    binding: Binding
    values: Sequence[Any]
    scalars: Leaves
    views: list[View]

    def arrays(self) -> Iterator[tuple[BoundArray, View]]:
        return zip(self.binding.arrays, self.views, strict=True)


@dataclass(eq=False)
class Member:
    """One actor of a system, after all checks."""

    name: str
    number: int
    """Counted from 1, since the host is participant 0."""
    kernel_id: int
    node_id: int
    capacity: int
    state: ActorState
    compilation: HandlerCompilation
    layout: Layout
    message: Codec
    responses: tuple[Codec, ...]
    always_answers: bool
    receivers: list[Member] = field(default_factory=list, repr=False)
    """The actor behind each of its addresses."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.state.binding.sizes[name] for name in self.compilation.kernel.sizes)


def check_members(actors: Mapping[str, tuple[Handler, dict[str, Any]]]) -> tuple[Device, list[Member]]:
    """Checks each handler with its arguments by name, and gives the device that the arguments choose."""
    if not 1 <= len(actors) <= _MOST_ACTORS:
        help = 'name each, as in `lw.ActorSystem(a=forward.bind(to="b"), b=double.bind())`'
        raise ArgumentError("bad-setting", "actors", f"1 to {_MOST_ACTORS} actors", str(len(actors)), help)
    ids = {name: _take_ids(actor, arguments) for name, (actor, arguments) in actors.items()}
    _assign_ids(ids)
    states = {name: _state(actor, arguments) for name, (actor, arguments) in actors.items()}
    _check_apart(states)
    device = _device(states)
    members = {
        name: _member(name, number, actor, ids[name], states[name], device)
        for number, (name, (actor, _)) in enumerate(actors.items(), 1)
    }
    for name, (actor, arguments) in actors.items():
        members[name].receivers += _receivers(name, actor, arguments, members)
    return device, list(members.values())


def _take_ids(actor: Handler, arguments: dict[str, Any]) -> dict[str, int]:
    """Removes `kernel_id` and `node_id` from the arguments, unless the handler has a parameter of that name."""
    variants = actor.variants()
    names = {"kernel_id", "node_id"} - {parameter.name for parameter in variants.protocol.whole.parameters[2:]}
    given = {name: arguments.pop(name, None) for name in sorted(names)}
    return variants.ids | {name: whole_setting(name, value) for name, value in given.items() if value is not None}


def _assign_ids(ids: Mapping[str, dict[str, int]]) -> None:
    """Refuses a repeated `kernel_id`, and fills in the ids that were not given."""
    owners: dict[int, str] = {}
    for name, own in ids.items():
        if "kernel_id" in own and (other := owners.setdefault(own["kernel_id"], name)) != name:
            got = f"{own['kernel_id']} for both `{other}` and `{name}`"
            raise ArgumentError("bad-setting", "kernel_id", "another id for each actor", got)
    free = (number for number in count(1) if number not in owners)
    for number, own in enumerate(ids.values(), 1):
        own["kernel_id"] = own.get("kernel_id") or next(free)
        own.setdefault("node_id", number)


def _state(actor: Handler, arguments: Mapping[str, Any]) -> ActorState:
    binder = actor.variants().binder
    forms, values, addresses, owners = binder.read((), arguments)
    binding = binder.bind(forms, values)
    for array in binding.arrays:
        if not array.is_given:
            raise ArgumentError("type-mismatch", array.name, "an array, in which to see the state again", "none")
    views = binding.views(addresses, owners)
    return ActorState(binding, values, binding.check_contents(values, addresses, owners), views)


def _check_apart(states: Mapping[str, ActorState]) -> None:
    """Actors run at once, so none may write what another reads."""
    arrays = [
        (owner, f"{owner}.{array.name}", array.declared.mode, view)
        for owner, state in states.items()
        for array, view in state.arrays()
        if view.form.count
    ]
    for (owner, name, mode, view), (other_owner, other_name, _, other) in permutations(arrays, 2):
        if owner != other_owner and mode != "Array" and view.form.gpu == other.form.gpu:
            (start, stop), (other_start, other_stop) = view.form.reach, other.form.reach
            if start - other_stop < (distance := other.address - view.address) < stop - other_start:
                try:
                    check_disjoint(name, view.form, other_name, other.form, distance, False)
                except ArgumentError as error:
                    help = "actors share only arrays that they read: give each its own, and send what others need"
                    raise ArgumentError(error.code, name, error.expected, error.got, help) from None


def _device(states: Mapping[str, ActorState]) -> Device:
    arrays = [
        array._replace(name=f"{name}.{array.name}") for name, state in states.items() for array in state.binding.arrays
    ]
    device = device_for(chosen(), arrays)
    for array in arrays:
        if array.form.gpu not in (None, gpu := gpu_of(device)):
            raise ArgumentError("device-mismatch", array.name, f"an array on {gpu}", str(array.form.gpu))
    return device


def _member(
    name: str, number: int, actor: Handler, ids: Mapping[str, int], state: ActorState, device: Device
) -> Member:
    variants, binding = actor.variants(), state.binding
    special = variants.specialisation(chosen().warp_size, binding.types, binding.constants, binding.sizes)
    compilation, protocol = variants.typed(actor, special).compilation, variants.protocol
    assert isinstance(compilation, HandlerCompilation)
    variants.warn(compilation.report().warnings)
    codec = codec_finder(actor)
    return Member(
        name,
        number,
        ids["kernel_id"],
        ids["node_id"],
        variants.capacity,
        state,
        compilation,
        layout_of(binding, gpu_of(device), special.block),
        codec(protocol.message),
        tuple(map(codec, compilation.responses)),
        protocol.result is not None and not protocol.whole.optional_result,
    )


def _receivers(
    name: str, actor: Handler, arguments: Mapping[str, Any], members: Mapping[str, Member]
) -> Iterator[Member]:
    protocol = actor.variants().protocol
    defaults = {parameter.name: parameter.default for parameter in protocol.whole.parameters}
    for parameter, address in protocol.addresses.items():
        label, given = f"{name}.{parameter}", arguments.get(parameter, defaults[parameter])
        expected = f"the name of an actor of this system ({', '.join(map(repr, members))})"
        if not isinstance(given, str):
            raise ArgumentError("type-mismatch", label, expected, "none" if given is NO_DEFAULT else brief(given))
        if given not in members:
            raise ArgumentError("undefined-name", label, expected, repr(given))
        wanted, taken = address.message, members[given].message.record
        if taken != wanted:
            got = f"`{given}`, which takes a {taken}" + " with other fields" * (taken.name == wanted.name)
            raise ArgumentError("type-mismatch", label, f"an actor that takes a {wanted}", got)
        yield members[given]
