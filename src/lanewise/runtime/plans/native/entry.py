"""Writes the fast path with which the native launcher checks a call of a plan, and starts the interpreter.

The launcher's block is the argument of `enter` in `interpreter.ll`. It holds the frame, the `Caller`, the limit on
threads, the code of the body and of the ending, the result's slot, the functions that unlock the frame and that
conclude in Python, and the number of inputs. Each input is then its slot, whether its number is an `f32`, that number,
its cell or 0, and the cell's object.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from lanewise.devices.base import NativeLaunch
from lanewise.devices.cpu.pool import thread_limit
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.arrays.plan import Packed
from lanewise.ir.types import f32
from lanewise.language.signature import Parameter
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.native.fast_paths import FastPath
from lanewise.runtime.native.recording import guarded
from lanewise.runtime.plans.executor import Executor
from lanewise.runtime.plans.lifetimes import arrays_of
from lanewise.runtime.plans.native.bytecode import interpreter
from lanewise.runtime.plans.native.frame import Caller, Frame
from lanewise.runtime.plans.native.slots import is_plain, number_in
from lanewise.runtime.plans.runtime_array import RuntimeArray

_NUMBER, _OBJECT = 2, 4
_endings: WeakKeyDictionary[Frame, tuple[int, int]] = WeakKeyDictionary()


def record_plan(
    executor: Executor,
    caller: Caller,
    binding: Binding,
    parameters: Sequence[Parameter],
    captures: Sequence[Captures],
    call: tuple[tuple[Any, ...], Mapping[str, Any]],
    values: Sequence[Any],
    inputs: Sequence[Any],
) -> FastPath | None:
    """Returns None if the call can have no fast path. `inputs` are those that the executor was given.

    The call's own scalars come first among the plan's, and so do its arrays. Any others are the same in every call.
    """
    if any(array.form.kind != "numpy" or array.shape != array.form.shape for array in binding.arrays):
        return None
    scalar_count = sum(len(convert(values[position])) for position, convert in binding.converters)
    frame = next((frame for frame in executor.frames if frame.lock.acquire(blocking=False)), None)
    if frame is None:
        return None
    try:
        block, kept = _block(frame, caller, inputs, scalar_count, len(binding.arrays))
    finally:
        frame.lock.release()
    plan, starts = executor.plan, range(len(block) - 5 * len(inputs), len(block), 5)
    scalars, arrays = starts[len(plan.sizes) :], starts[len(inputs) - len(plan.arrays) :][: len(binding.arrays)]
    words = tuple(at + _NUMBER for at in scalars), tuple(at + _NUMBER for at in arrays)
    prepared = NativeLaunch(block.tobytes(), *words, interpreter().enter_address, lambda block: None)
    addresses = [each.view.address for each in inputs[len(inputs) - len(plan.arrays) :]]
    path = guarded(binding, prepared, parameters, captures, call, values, addresses, [at + _OBJECT for at in arrays])
    if path is not None:
        path.result_is(partial(frame.lock.acquire, False), True)
        path.enter(prepared, kept)
    return path


def _block(
    frame: Frame, caller: Caller, inputs: Sequence[Any], given_scalars: int, given_arrays: int
) -> tuple[array[int], list[object]]:
    """The block, and the objects whose addresses are in it."""
    actions, unlock, conclude = frame.actions, frame.lock.release, frame.conclude
    kept: list[object] = [caller, unlock, conclude]
    head = frame.address, id(caller), thread_limit(), frame.body, *_ending(frame, caller), id(unlock), id(conclude)
    block, first_array = array("Q", [*head, len(inputs)]), len(inputs) - len(actions.plan.arrays)
    for position, (slot, value) in enumerate(zip(actions.inputs, inputs, strict=True)):
        scalar, held = actions.operands[slot].type, value.view.owner if type(value) is RuntimeArray else value
        if position in range(first_array, first_array + given_arrays):
            held = None
        kept.append(held)
        number = struct.unpack("I", struct.pack("f", value))[0] if scalar is f32 else number_in(value, scalar)
        is_number = position < len(actions.plan.sizes) + given_scalars or is_plain(value, scalar)
        cell = 0 if is_number else frame.slots.own_cell(slot).address
        block.extend((frame.slots.address(slot), scalar is f32, number, cell, id(held)))
    return block, kept


def _ending(frame: Frame, caller: Caller) -> tuple[int, int]:
    """The address of the code that packs the result, and that of the result's slot."""
    if frame not in _endings:
        code, plan = frame.new_code(), frame.actions.plan
        if caller.names is None:
            slot, _ = code.packed(plan.result, arrays_of(plan))
        else:
            assert isinstance(plan.result, Packed)
            arrays = arrays_of(plan)
            slot, _ = code.call(dict, [code.packed(part, arrays) for part in plan.result.parts], caller.names)
        _endings[frame] = code.end(), slot
    return _endings[frame]
