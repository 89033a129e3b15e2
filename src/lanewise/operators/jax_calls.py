"""A call under JAX's transformations: a `custom_vjp` around a callback that gets XLA's own buffers and stream."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NoReturn

import jax
import numpy as np
from jax import numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.operators import derivatives
from lanewise.operators.calls import Call, Kind, number_for, take_apart
from lanewise.operators.interface import interface_of
from lanewise.operators.shapes import Arithmetic, Shaped, result_types
from lanewise.operators.snapshots import Snapshot, snapshot_of
from lanewise.runtime import targets
from lanewise.runtime.arrays import DeviceArray, dlpack, transfer, view_of
from lanewise.runtime.arrays.views import View, host_view
from lanewise.runtime.bounded import remember


def call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    interface, shape = interface_of(callee)
    made, operands = take_apart(interface, interface.arrange(args, kwargs), shape, _kind_of)
    for k in made.written:
        help = "JAX's arrays never change: make it an `Out`, and leave it out of the call"
        name = made.leaves[made.operands[k]].name
        raise ArgumentError("read-only-argument", name, "an array that can be written", "a read-only one", help)
    if not _is_traced(operands):
        return _run(made, operands)
    made.refuse_unseen_writes("JAX")
    # XLA compiles again for each new callback, so equal calls share one.
    # Another library's array is a constant of the callback: JAX would narrow a 64-bit one, and has no records.
    made, snapshot = made.with_own_arrays(), snapshot_of(made)
    key = ("jax", made.replaced([_by_contents(each) for each in made.fixed]).key(), snapshot, targets.chosen())
    known = interface.operators.get(key) or remember(interface.operators, key, (made, _function_for(made, snapshot)))
    made, function = known
    return made.returned(function(*_varying(operands, operands)), operands)


def _by_contents(value: Any) -> Any:
    if type(value) is not np.ndarray:
        return value
    return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()


def _varying(values: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Under `jax.shard_map`, marks `values` as different on each device wherever an operand is.

    JAX then sums the gradient of an operand that all devices share.
    """
    axes = {axis for each in operands for axis in jax.typeof(each).mat.varying}
    missing = (tuple(sorted(axes - jax.typeof(each).mat.varying)) for each in values)
    return [jax.lax.pcast(each, it, to="varying") if it else each for each, it in zip(values, missing, strict=True)]


def _kind_of(value: Any) -> Kind:
    return "array" if isinstance(value, jax.Array) else "fixed"


def _is_traced(operands: Sequence[Any]) -> bool:
    return any(isinstance(each, jax.core.Tracer) for each in operands)


def _run(call: Call, operands: Sequence[Any]) -> Any:
    """Calls it on arrays that have memory."""
    values = call.values(operands)
    for at, operand in zip(call.operands, operands, strict=True):
        if call.is_number(at, operand):
            values[at] = number_for(call.leaves[at], operand.item(), operand.dtype)
    return call.run(values)


def _refuse_unknown(call: Call, size: str) -> NoReturn:
    message = f"only the data tell the size `{size}` of what `{call.name}` gives, but JAX needs every shape beforehand"
    help = "return an array of the largest size with a count, or call it outside JAX's transformations"
    raise Error("unsupported", f"{message}\nhelp: {help}")


def _keeping(types: Sequence[Shaped]) -> Any:
    """A context in which JAX keeps 64-bit element types, which by default it narrows."""
    return jax.enable_x64(True) if any(each.dtype.itemsize >= 8 for each in types) else nullcontext()


def _function_for(call: Call, snapshot: Snapshot) -> Callable[..., Sequence[Any]]:
    """A function from the operands to the results."""
    callback = partial(_in_context, copy_context(), lambda *args: _on_buffers(snapshot.restore(call), *args))

    def types_for(operands: Sequence[Any]) -> list[Shaped]:
        given = [Shaped(np.dtype(each.dtype), each.shape) for each in operands]
        return result_types(call, given, Arithmetic(partial(_refuse_unknown, call)))

    @jax.custom_vjp  # type: ignore[untyped-decorator]
    def function(*operands: Any) -> list[Any]:
        types = types_for(operands := tuple(map(jnp.asarray, operands)))
        if not _is_traced(operands):
            results = call.results_in(_run(snapshot.restore(call), operands))
            with _keeping(types):
                return [_as_array(result, it.dtype) for result, it in zip(results, types, strict=True)]
        with _keeping(types):
            shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
            # A kernel that gives nothing is called for its prints and its checks.
            run = buffer_callback(callback, shapes, vmap_method="sequential", has_side_effect=not types)
            return _varying(run(*operands), operands)

    def forward(*primals: Any) -> tuple[list[Any], Any]:
        operands = [jnp.asarray(each.value) for each in primals]
        # The keys of a dict are no part of the computation, so the backward pass gets them as they are.
        return function(*operands), (operands, {k: () for k, each in enumerate(primals) if each.perturbed})

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        operands, wanted = saved
        wanted = [k for k in wanted if jnp.issubdtype(operands[k].dtype, jnp.inexact)]
        if all(_is_zero(each) for each in cotangents):
            return (None,) * len(operands)
        with _keeping(types := types_for(operands)):
            # JAX's cotangent of a complex number is the conjugate of ours.
            seeds = [
                jnp.zeros(it.shape, it.dtype) if _is_zero(each) else jnp.asarray(each, it.dtype).conj()
                for each, it in zip(cotangents, types, strict=True)
            ]
        found = derivatives.gradients(snapshot.restore(call), operands, wanted, seeds)
        for reason in found.values():
            if isinstance(reason, str):
                raise derivatives.not_differentiable(reason)
        return tuple(_as_array(found[k], it.dtype).conj() if k in found else None for k, it in enumerate(operands))

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function  # type: ignore[no-any-return]


def _is_zero(cotangent: Any) -> bool:
    return isinstance(cotangent, jax.custom_derivatives.SymbolicZero) or cotangent.dtype == jax.dtypes.float0


def _as_array(value: Any, dtype: np.dtype[Any]) -> Any:
    return jnp.asarray(jnp.from_dlpack(value) if isinstance(value, DeviceArray) else value, dtype)


def _in_context(context: Context, function: Callable[..., None], *args: Any) -> None:
    """XLA calls back from threads of its own, which would not see the caller's `lw.target`."""
    context.copy().run(function, *args)


def _on_buffers(call: Call, execution: Any, outputs: Sequence[Any], *inputs: Any) -> None:
    is_on_gpu = inputs[0].__dlpack_device__()[0] in dlpack.ON_GPU
    stream = targets.stream_of(execution.stream) if is_on_gpu else targets.DEFAULT_STREAM
    with targets.on_stream(stream):
        views = [dlpack.import_view(buffer, "lanewise", stream) for buffer in inputs]
        values = call.values([_argument(view) for view in views])
        for at, buffer, view in zip(call.operands, inputs, views, strict=True):
            if call.is_number(at, buffer):
                values[at] = number_for(call.leaves[at], transfer.read(view, stream).item(), view.form.dtype)
        into = [dlpack.import_view(buffer, "lanewise", stream) for buffer in outputs]
        if call.is_kernel:
            for at, view in zip(call.left_out, into, strict=True):
                _clear(view, stream)
                values[at] = _argument(view)
            call.run(values)
            return
        for view, result in zip(into, call.results_in(call.run(values)), strict=True):
            source = view_of("result", result) if view.form.shape else host_view(np.asarray(result, view.form.dtype))
            transfer.copy(view, source, stream)


def _argument(view: View) -> Any:
    return view.owner if view.form.gpu is None else DeviceArray(view)


def _clear(view: View, stream: targets.Stream) -> None:
    if view.form.gpu is None:
        view.owner[...] = 0
    elif view.form.count:
        transfer.clear(view, stream)
