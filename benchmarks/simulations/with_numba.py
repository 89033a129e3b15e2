"""The track fit in parallel Numba. Its vectors are tuples, which stay in registers as its arrays would not."""

import numba
import numpy as np

from benchmarks.simulations import example

e = example("tracks")
PLANES, NONE, ZERO, ONE = e.PLANES, e.NONE, np.float32(0), np.float32(1)
BEAM2, SLOPE2, SCATTERING2, RESOLUTION2 = np.float32([e.BEAM, e.SLOPE, e.SCATTERING, e.RESOLUTION]) ** 2
_inline = numba.njit(fastmath=True, forceinline=True)


@_inline
def _plus(a, scale, b):
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]


@_inline
def _moved(a):
    return a[0] + a[2], a[1] + a[3], a[2], a[3]


@_inline
def _corrected(row, weight, first, second):
    """This row's two gains, and the row after the update."""
    gx, gy = row[0] * weight[0] + row[1] * weight[2], row[0] * weight[1] + row[1] * weight[3]
    return gx, gy, _plus(_plus(row, -gx, first), -gy, second)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def track_fit(hits, tracks, states, chi2):
    for t in numba.prange(len(tracks)):
        state, misfit = (ZERO, ZERO, ZERO, ZERO), ZERO
        p0, p1 = (BEAM2, ZERO, ZERO, ZERO), (ZERO, BEAM2, ZERO, ZERO)
        p2, p3 = (ZERO, ZERO, SLOPE2, ZERO), (ZERO, ZERO, ZERO, SLOPE2)
        for plane in range(PLANES):
            state, p0, p1 = _moved(state), _moved(_plus(p0, ONE, p2)), _moved(_plus(p1, ONE, p3))
            p2 = _plus(_moved(p2), SCATTERING2, (ZERO, ZERO, ONE, ZERO))
            p3 = _plus(_moved(p3), SCATTERING2, (ZERO, ZERO, ZERO, ONE))
            number = tracks[t, plane]
            if number != NONE:
                hit, first, second = hits[np.uint32(number)], p0, p1
                rx, ry = hit.x - state[0], hit.y - state[1]
                a, b, c, d = p0[0] + RESOLUTION2, p0[1], p1[0], p1[1] + RESOLUTION2
                scale = ONE / (a * d - b * c)
                weight = d * scale, -b * scale, -c * scale, a * scale
                x0, y0, p0 = _corrected(p0, weight, first, second)
                x1, y1, p1 = _corrected(p1, weight, first, second)
                x2, y2, p2 = _corrected(p2, weight, first, second)
                x3, y3, p3 = _corrected(p3, weight, first, second)
                state = _plus(_plus(state, rx, (x0, x1, x2, x3)), ry, (y0, y1, y2, y3))
                misfit += (rx * weight[0] + ry * weight[2]) * rx + (rx * weight[1] + ry * weight[3]) * ry
        states[t, 0], states[t, 1], states[t, 2], states[t, 3] = state
        chi2[t] = misfit
    return states, chi2
