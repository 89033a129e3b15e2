"""The track fit in parallel Numba. Its arrays are on the stack, with constant sizes, so they end up in registers."""

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.simulations import example

e = example("tracks")
PLANES, NONE = e.PLANES, e.NONE
BEAM2, SLOPE2, SCATTERING2, RESOLUTION2 = np.float32([e.BEAM, e.SLOPE, e.SCATTERING, e.RESOLUTION]) ** 2


@intrinsic(prefer_literal=True)
def _stack_floats(typing, count):
    def emit(context, builder, signature, args):
        return cgutils.alloca_once(builder, context.get_value_type(numba.float32), count.literal_value)

    return numba.types.CPointer(numba.float32)(count), emit


@numba.njit(fastmath=True, error_model="numpy")
def _fit_one(hits, tracks, t, states):
    state, p = numba.carray(_stack_floats(4), 4), numba.carray(_stack_floats(16), (4, 4))
    top = numba.carray(_stack_floats(8), (2, 4))
    for r in range(4):
        state[r] = 0
        for c in range(4):
            p[r, c] = 0
    p[0, 0], p[1, 1], p[2, 2], p[3, 3] = BEAM2, BEAM2, SLOPE2, SLOPE2
    misfit = np.float32(0)
    for plane in range(PLANES):
        for r in range(2):
            state[r] += state[r + 2]
            for c in range(4):
                p[r, c] += p[r + 2, c]
        for r in range(4):
            for c in range(2):
                p[r, c] += p[r, c + 2]
        p[2, 2] += SCATTERING2
        p[3, 3] += SCATTERING2
        number = tracks[t, plane]
        if number != NONE:
            hit = hits[np.uint32(number)]
            rx, ry = hit.x - state[0], hit.y - state[1]
            a, b, c, d = p[0, 0] + RESOLUTION2, p[0, 1], p[1, 0], p[1, 1] + RESOLUTION2
            scale = np.float32(1) / (a * d - b * c)
            a, b, c, d = d * scale, -b * scale, -c * scale, a * scale
            for r in range(2):
                for column in range(4):
                    top[r, column] = p[r, column]
            for r in range(4):
                gx, gy = p[r, 0] * a + p[r, 1] * c, p[r, 0] * b + p[r, 1] * d
                state[r] += gx * rx + gy * ry
                for column in range(4):
                    p[r, column] -= gx * top[0, column] + gy * top[1, column]
            misfit += (rx * a + ry * c) * rx + (rx * b + ry * d) * ry
    for r in range(4):
        states[t, r] = state[r]
    return misfit


@numba.njit(parallel=True, fastmath=True)
def track_fit(hits, tracks, states, chi2):
    for t in numba.prange(len(tracks)):
        chi2[t] = _fit_one(hits, tracks, t, states)
    return states, chi2
