"""Allocates the arrays that a call returns, as the same kind of array as its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.runtime.arrays import DeviceArray, transfer
from lanewise.runtime.arrays.frameworks import FRAMEWORKS, framework_of
from lanewise.runtime.arrays.views import Form, View, dense_strides
from lanewise.runtime.targets import Stream


def form_for_output(dtype: np.dtype[Any], shape: tuple[int, ...], given: Sequence[Form]) -> Form:
    """The form of a new result. It is on the arguments' GPU if they have one, and else on the host.

    It belongs to the library of the first argument there that is not a NumPy array. If there is none, or if that
    library has no records and the result does, it is a NumPy array on the host and a `DeviceArray` on a GPU.
    """
    gpu = next((form.gpu for form in given if form.gpu is not None), None)
    plain = Form(dtype, shape, dense_strides(shape, dtype.itemsize), True, gpu, "numpy" if gpu is None else "lanewise")
    for form in given:
        if form.gpu == gpu and (form.kind == "lanewise" or (form.kind in FRAMEWORKS and not dtype.names)):
            return plain._replace(kind=form.kind)
    return plain


def new_output(
    form: Form, shape: tuple[int, ...], arguments: Iterable[Any], stream: Stream, *, zeroed: bool = True
) -> tuple[Any, View]:
    """Allocates a result. Returns the caller's array, which has `shape`, and a view of it that has `form`.

    A framework's array must go through `Framework.written` once it has been written.
    """
    whole = form if shape == form.shape else form.dense(shape)
    if framework := FRAMEWORKS.get(form.kind):
        likes = (each for each in arguments if framework_of(each.__class__) is framework)
        like = next(each for each in likes if form.gpu is None or framework.is_on_gpu(each))
        array, view = framework.new(whole, like, zeroed=zeroed)
    else:
        view = transfer.allocate(whole, stream, zeroed=zeroed)
        array = DeviceArray(view) if form.kind == "lanewise" else view.owner
    if whole is not form:
        view = View(view.address, form, view.owner.reshape(form.shape) if form.gpu is None else view.owner)
    return array, view
