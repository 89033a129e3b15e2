"""Copies a batch's inputs, and ties its outputs to PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.language.signature import ArrayType, Parameter
from lanewise.runtime import autograd
from lanewise.runtime.arrays import DeviceArray, transfer, view_of
from lanewise.runtime.arrays.frameworks import framework_of
from lanewise.runtime.targets import current_stream


def copy_of_argument(parameter: Parameter, value: Any) -> Any:
    """Copies an array on its device and in its framework. Scalars are read at once, and need no copy."""
    if not isinstance(parameter.type, ArrayType):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    view = view_of(parameter.name, value)
    if framework := framework_of(value.__class__):
        return framework.copy(value)
    form = view.form.dense(view.form.shape)._replace(writable=True, kind="lanewise")
    copy = transfer.allocate(form, current_stream(), zeroed=False)
    transfer.copy(copy, view, current_stream())
    return DeviceArray(copy) if isinstance(value, DeviceArray) or form.gpu is not None else copy.owner


def without_gradients(outputs: dict[str, Any], sources: Sequence[Any]) -> dict[str, Any]:
    """Marks the outputs as not differentiable. `sources` are the inputs that PyTorch's autograd tracks."""
    if not sources:
        return outputs
    return {name: autograd.without_gradient("lw.Sequence", value, sources) for name, value in outputs.items()}
