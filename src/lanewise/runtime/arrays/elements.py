"""Maps NumPy's dtypes to lanewise's element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ir.types import Element, FixedArray, Record, number_type_of


def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None unless it is a number type in the machine's byte order, or a record of those in C layout."""
    if not dtype.names:
        return number_type_of(dtype)
    fields = [
        (name, FixedArray(element, dtype[name].shape) if dtype[name].shape else element)
        for name in dtype.names
        if (element := element_of(dtype[name].base)) is not None and dtype[name].itemsize
    ]
    record = Record("record", tuple(fields))
    return record if fields and record.dtype == dtype else None


def describe(dtype: np.dtype[Any]) -> str:
    if not dtype.isnative and not dtype.names:
        return f"byte-swapped {dtype.newbyteorder()}"
    return str(number_type_of(dtype) or dtype)
