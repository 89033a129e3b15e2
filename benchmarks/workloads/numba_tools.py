"""What the Numba rivals share: their compiler options, and the halves that Numba lacks on a CPU."""

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = numba.njit(fastmath=True, error_model="numpy", cache=True)


@intrinsic
def from_half(typing_context, bits):
    def generate(context, builder, signature, arguments):
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), generate


@intrinsic
def to_half(typing_context, value):
    def generate(context, builder, signature, arguments):
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), generate


def halves_as_bits(rival):
    return lambda *arrays: rival(*(array.view(np.uint16) for array in arrays))
