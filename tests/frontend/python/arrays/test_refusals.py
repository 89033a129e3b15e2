"""What an array function may not do, and where the error points."""

from operator import add

import pytest
from support.expect import refused

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m, k = lw.sizes("n m k")


@lw.parallel
def all_of(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
    return x


@lw.kernel(threads=n)
def in_place(x: Mut[f32, n]) -> None:
    pass


@lw.kernel(threads=n)
def doubled(x: Array[f32, n], out: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        out[lw.global_idx.x] = 2.0 * x[lw.global_idx.x]


CASES = {
    "size-mismatch": [
        lambda x, y, a, n, m: x + y,
        lambda x, y, a, n, m: lw.zip(x, x[1:]),
        lambda x, y, a, n, m: x + all_of(x),
        lambda x, y, a, n, m: all_of(x) + all_of(x),
        lambda x, y, a, n, m: a + x,
        lambda x, y, a, n, m: x[y > 0.0],
        lambda x, y, a, n, m: a.at[0].set(x),
        lambda x, y, a, n, m: x.at[0].set(x),
        lambda x, y, a, n, m: lw.concat(a, lw.transpose(a)),
        lambda x, y, a, n, m: lw.unflatten(x, n, m),
        lambda x, y, a, n, m: lw.scatter(x, lw.iota(n), y),
        lambda x, y, a, n, m: (x if n > 3 else y) + x,
        lambda x, y, a, n, m: lw.iota(-1),
        lambda x, y, a, n, m: [x, y],
    ],
    "irregular-array": [
        lambda x, y, a, n, m: lw.map(lambda row: lw.filter(lambda v: v > 0.0, row), a),
        lambda x, y, a, n, m: lw.map(lambda i: x[:i], lw.iota(n)),
        lambda x, y, a, n, m: lw.map(lambda v: x if v > 0.0 else y, x),
    ],
    "function-value": [
        lambda x, y, a, n, m: [min, max],
        lambda x, y, a, n, m: lw.map(lambda v: lambda w: v + w, x),
        lambda x, y, a, n, m: lw.map(lw.sin if n > 3 else lw.cos, x),
        lambda x, y, a, n, m: (min, max)[n % 2](1, 2),
        lambda x, y, a, n, m: lw.replicate(n, (1, add)),
    ],
    "type-mismatch": [
        lambda x, y, a, n, m: max(a),
        lambda x, y, a, n, m: lw.iota(n).at[0].set(0.5),
        lambda x, y, a, n, m: lw.sum(a, axis=2),
        lambda x, y, a, n, m: lw.reduce(add, 5.0, x),
        lambda x, y, a, n, m: lw.reduce(add, (0, 0), x),
        lambda x, y, a, n, m: lw.reduce(lambda total, v: total + v * v, 0.0, x),
        lambda x, y, a, n, m: lw.scan(lambda v, w: (v + w) / 2.0, 0.0, x),
        lambda x, y, a, n, m: lw.max(x, 0.0),
        lambda x, y, a, n, m: lw.reduce(add, 0.0, a),
        lambda x, y, a, n, m: lw.map(abs, 3),
        lambda x, y, a, n, m: lw.map(lambda v: None, x),
        lambda x, y, a, n, m: lw.map(lambda v, w: v, x),
        lambda x, y, a, n, m: lw.transpose(x),
        lambda x, y, a, n, m: lw.unzip(x),
        lambda x, y, a, n, m: lw.hist(add, 0, 4, x, x),
        lambda x, y, a, n, m: lw.sort(a),
        lambda x, y, a, n, m: lw.filter(x),
        lambda x, y, a, n, m: x[0.5],
        lambda x, y, a, n, m: x[0, 0],
        lambda x, y, a, n, m: 1 if x > 0.0 else 2,
        lambda x, y, a, n, m: x if n > 3 else a,
        lambda x, y, a, n, m: 1.0 if n > 3 else x,
        lambda x, y, a, n, m: lw.segmented_scan(add, 0, x, x),
    ],
    "unsupported": [
        lambda x, y, a, n, m: lw.map(lambda v: v + lw.thread_idx.x, x),
        lambda x, y, a, n, m: lw.map(lambda v: lw.warp().reduce_sum(v), x),
        lambda x, y, a, n, m: lw.reduce(lambda v, w: v + doubled([w])[0], 0.0, x),
        lambda x, y, a, n, m: x.cumsum(),
        lambda x, y, a, n, m: x.at[0].get(),
        lambda x, y, a, n, m: [],
        lambda x, y, a, n, m: [1.0] * 3,
        lambda x, y, a, n, m: [v * 2 for v in x],
    ],
    "write-to-input": [lambda x, y, a, n, m: in_place(x)],
}


@pytest.mark.parametrize(("code", "body"), [(code, body) for code, bodies in CASES.items() for body in bodies])
def test_an_expression(code, body):
    helper = lw.func(body)

    @lw.parallel
    def f(x: Array[f32, n], y: Array[f32, m], a: Array[f32, n, m]):
        return helper(x, y, a, n, m)

    with pytest.raises(lw.CompileError) as caught:
        lw.check(f)
    assert [(found.code, found.line) for found in caught.value.diagnostics] == [(code, body.__code__.co_firstlineno)]


def test_a_size_error_tells_both_sizes_and_their_origins():
    @lw.parallel
    def f(x: Array[f32, n]) -> Array[f32, n]:
        kept = lw.filter(lambda v: v > 0.0, x)  # refused
        return x * kept

    with refused("size-mismatch") as caught:
        lw.check(f)
    text = str(caught.value)
    assert "size `n` and another `?1`" in text
    assert "`n` comes from `x`" in text and "`?1` is how many elements this `filter` keeps" in text


def test_a_result_must_declare_its_size():
    @lw.parallel
    def unbound(x: Array[f32, n]) -> Array[f32, k]:
        return lw.filter(lambda v: v > 0.0, x)  # refused

    @lw.parallel
    def untied(x: Array[f32, n]) -> tuple[Array[f32, lw.some(k)], Array[f32, k]]:
        return all_of(x), all_of(x)  # refused

    with refused("unbound-size"):
        lw.check(unbound)
    with refused("size-mismatch"):
        lw.check(untied)


def test_sizes_that_a_loop_changes():
    @lw.parallel
    def shrinks(x: Array[f32, n]) -> Array[f32, n]:
        while len(x) > 9:
            x = x[1:]
        return x  # refused

    @lw.parallel
    def parts(x: Array[f32, n]) -> f32:
        y = x
        for _ in range(n):
            x, y = x[1:], y[2:]
        return lw.sum(x * y)  # refused

    for function in (shrinks, parts):
        with refused("size-mismatch"):
            lw.check(function)


def test_arrays_never_change():
    @lw.parallel
    def assigns(x: Array[f32, n]) -> None:
        x[0] = 1.0  # refused

    @lw.parallel
    def declares(x: Mut[f32, n]) -> None:  # refused
        pass

    for function in (assigns, declares):
        with refused("write-to-input"):
            lw.check(function)


def test_elements_do_not_narrow():
    @lw.parallel
    def f(x: Array[f32, n]) -> Array[i32, n]:
        return x  # refused

    with refused("type-mismatch"):
        lw.check(f)
