"""Linear algebra on small arrays. The front end has checked the shapes, and gives arrays that these may change.

Nothing here branches, and every index is a constant, so all elements stay in registers and a warp stays together.
"""

from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func

_NEGLIGIBLE = 1e-36
"""A square below this is lost beside 1 even in `f64`, and one above it is a normal `f32`."""


@func
def cross(a: Any, b: Any) -> Any:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


@func
def outer(a: Any, b: Any) -> Any:
    return a[:, None] * b


@func
def trace(a: Any) -> Any:
    return lw.sum(a.flatten()[: min(a.shape) * a.shape[1] : a.shape[1] + 1])


@func
def norm(a: Any, order: Any) -> Any:
    if order == 2:
        return lw.sqrt(lw.sum(a * a))
    return lw.sum(abs(a)) if order == 1 else lw.max(abs(a))


@func
def _swap_if(condition: Any, a: Any, b: Any) -> None:
    a[:], b[:] = lw.where(condition, b, a), lw.where(condition, a, b)


@func
def det(a: Any, one: Any) -> Any:
    """Gaussian elimination with partial pivoting, down to the last two rows."""
    size = len(a)
    if size == 1:
        return a[0, 0]
    product = one
    for k in lw.unroll(range(size - 2)):
        for row in lw.unroll(range(k + 1, size)):
            is_larger = abs(a[row, k]) > abs(a[k, k])
            _swap_if(is_larger, a[k, k:], a[row, k:])
            product = -product if is_larger else product
        product *= a[k, k]
        # Below a pivot of 0 there are only zeros, and the determinant is 0.
        factors = a[k + 1 :, k, None] / (a[k, k] if a[k, k] != 0 else 1)
        a[k + 1 :, k + 1 :] -= factors * a[k, k + 1 :]
    return product * (a[-2, -2] * a[-1, -1] - a[-2, -1] * a[-1, -2])


@func
def solve(a: Any, b: Any) -> Any:
    """Gaussian elimination with partial pivoting. `b` is a vector or a matrix."""
    size, x = len(a), b if b.ndim == 2 else b[:, None]
    for k in lw.unroll(range(size)):
        for row in lw.unroll(range(k + 1, size)):
            is_larger = abs(a[row, k]) > abs(a[k, k])
            _swap_if(is_larger, a[k, k:], a[row, k:])
            _swap_if(is_larger, x[k], x[row])
        a[k, k] = 1 / a[k, k]
        factors = a[k + 1 :, k, None] * a[k, k]
        a[k + 1 :, k + 1 :] -= factors * a[k, k + 1 :]
        x[k + 1 :] -= factors * x[k]
    for k in lw.unroll(range(size - 1, -1, -1)):
        x[k] *= a[k, k]
        x[:k] -= a[:k, k, None] * x[k]
    return b


@func
def cholesky(a: Any) -> Any:
    """Reads only the lower triangle."""
    size = len(a)
    for k in lw.unroll(range(size)):
        a[k:, k] -= a[k:, :k] @ a[k, :k]
        a[k, k] = lw.sqrt(a[k, k])
        a[k + 1 :, k] *= 1 / a[k, k]
        a[k, k + 1 :] = 0
    return a


@func
def _direction(x: Any, y: Any) -> Any:
    """The length of `(x, y)`, and its cosine and sine. One too short to have a direction points along x."""
    square = x * x + y * y
    length, is_short = lw.sqrt(square), square < _NEGLIGIBLE
    shrink = 1 / (1 if is_short else length)
    return length, 1 if is_short else x * shrink, 0 if is_short else y * shrink


@func
def svd2(matrix: Any, tiny: Any) -> Any:
    """A 2x2 matrix is a scaled rotation plus a scaled reflection. Their scales and angles give the decomposition."""
    scale = max(lw.max(abs(matrix)), tiny)
    (a, b), (c, d) = matrix * (0.5 / scale)
    turning, turn_cos, turn_sin = _direction(a + d, c - b)
    mirroring, mirror_cos, mirror_sin = _direction(a - d, c + b)
    # The left factor turns by half the sum of the two angles, and the right factor by what remains of the first.
    x, y = turn_cos * mirror_cos - turn_sin * mirror_sin, turn_sin * mirror_cos + turn_cos * mirror_sin
    half_x, half_y = (1 + x, y) if x >= 0 else (y, 1 - x)
    cos, sin = [half_x, half_y] * (1 / lw.sqrt(half_x * half_x + half_y * half_y))
    right_cos, right_sin = turn_cos * cos + turn_sin * sin, turn_sin * cos - turn_cos * sin
    sign = -1.0 if turning < mirroring else 1.0
    values = [turning + mirroring, abs(turning - mirroring)] * scale
    return [[cos, -sin * sign], [sin, cos * sign]], values, [[right_cos, -right_sin], [right_sin, right_cos]]


@func
def _rotate(a: Any, b: Any, cos: Any, sin: Any) -> None:
    a[:], b[:] = cos * a + sin * b, cos * b - sin * a


@func
def svd3(matrix: Any, tiny: Any, sweeps: Any) -> Any:
    """One-sided Jacobi rotations make the columns orthogonal, and their lengths are then the singular values.

    The left factor comes from Givens rotations, and not from dividing by the lengths, so it is orthogonal at any rank.
    """
    scale = max(lw.max(abs(matrix)), tiny)
    columns = matrix.T * (1 / scale)
    right, left = lw.eye(3), lw.eye(3)
    for _ in range(sweeps):
        for p, q in ((0, 1), (0, 2), (1, 2)):
            gap, overlap = columns[p] @ columns[p] - columns[q] @ columns[q], 2 * (columns[p] @ columns[q])
            tan = overlap / lw.copysign(abs(gap) + lw.sqrt(gap * gap + overlap * overlap) + _NEGLIGIBLE, gap)
            cos = 1 / lw.sqrt(1 + tan * tan)
            _rotate(columns[p], columns[q], cos, cos * tan)
            _rotate(right[p], right[q], cos, cos * tan)
    squares = lw.sum(columns * columns, axis=1, keepdims=True)
    for p, q in ((0, 1), (0, 2), (1, 2)):
        is_larger = squares[q, 0] > squares[p, 0]
        for rows in (squares, columns, right):
            _swap_if(is_larger, rows[p], rows[q])
    for p, q in ((0, 1), (0, 2), (1, 2)):
        _, cos, sin = _direction(columns[p, p], columns[p, q])
        _rotate(columns[:, p], columns[:, q], cos, sin)
        _rotate(left[:, p], left[:, q], cos, sin)
    left[:, 2] *= -1.0 if columns[2, 2] < 0 else 1.0
    return left, lw.sqrt(squares[:, 0]) * scale, right


# What follows takes arrays of any size: first in a kernel, and then in an array function.


@func
def dot_by_loop(a: Any, b: Any) -> Any:
    total = a.dtype(0) * b.dtype(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@func
def large_matmul(a: Any, b: Any) -> Any:
    if a.ndim == 2:
        return lw.map(lambda row: _row_times(row, b), a)
    return _row_times(a, b)


@func
def _row_times(row: Any, b: Any) -> Any:
    return lw.sum(row * b) if b.ndim == 1 else lw.map(lambda column: lw.sum(row * column), b.T)


@func
def large_outer(a: Any, b: Any) -> Any:
    return lw.map(lambda x: x * b, a)


@func
def large_trace(a: Any) -> Any:
    return lw.sum(lw.map(lambda k: a[k, k], lw.iota(min(a.shape))))


@func
def large_eye(rows: Any, columns: Any, convert: Any) -> Any:
    return lw.map(lambda r: lw.map(lambda c: convert(1.0 if r == c else 0.0), lw.iota(columns)), lw.iota(rows))
