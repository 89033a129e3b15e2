"""A checker's warning reaches whoever calls a definition: once, cached or not, and at the caller's line."""

import pickle
import sys
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from support.expect import same

import lanewise as lw
from lanewise import Array, Mut, Out, i32, i64

n = lw.size("n")
X = np.int32([5, 6, 7, 8])


def find(x: Array[i32, n], key: i32, at: Out[i64, 1]) -> None:
    i = lw.global_idx.x
    if i < n and x[i] == key:
        at[0] = i


class Key(lw.Struct):
    value: i32


def kernel(**settings):
    made = lw.kernel(find, block=32, threads=n, **settings)
    return made, lambda: made(X, 7)


def stencil(**settings):
    @lw.stencil(halo=0, **settings)
    def last(pos: lw.GridPos, x: Array[i32, n], y: Out[i32, n], at: Out[i64, 1]) -> None:
        y[pos] = x[pos]
        if x[pos] == 7:
            at[0] = pos.x

    return last, lambda: last(X)[1]


def array_function(**settings):
    inner, _ = kernel()

    @lw.parallel(**settings)
    def search(x: Array[i32, n]) -> Array[i64, 1]:
        return inner(x, 7)

    return search, lambda: search(X)


def sequence(**settings):
    made = lw.Sequence({"x": Array[i32, n]}, [lw.step(kernel(**settings)[0], x="x", key=7, at="at")], ["at"])
    return made, lambda: made.run(x=X)["at"]


def mapped_sequence(**settings):
    made, _ = sequence(**settings)
    return made, lambda: list(made.map([{"x": X}] * 3))[-1]["at"]


def mapped_array_function(**settings):
    made = lw.Sequence({"x": Array[i32, n]}, [lw.step(array_function(**settings)[0], x="x").to("at")], ["at"])
    return made, lambda: list(made.map([{"x": X}] * 3))[-1]["at"]


def actor(**settings):
    @lw.actor(block=32, **settings)
    def finder(ctx: lw.ActorContext, msg: Key, x: Array[i32, n], at: Mut[i64, 1]) -> Key:
        i = lw.thread_idx.x
        if i < n and x[i] == msg.value:
            at[0] = i
        return msg

    def call():
        with finder.start(X, at := np.zeros(1, np.int64)) as running:
            running.ask(Key(7))
        return at

    return finder, call


KINDS = [kernel, stencil, array_function, sequence, mapped_sequence, mapped_array_function, actor]


@contextmanager
def heard():
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always", lw.CheckWarning)
        yield found


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_call_warns_at_the_caller(kind, target):
    definition, call = kind()
    with heard() as found:
        for _ in range(3):
            same(call(), [2])
    assert [(each.category, each.message.code, each.filename) for each in found] == [
        (lw.CheckWarning, "possible-race", __file__)
    ]
    assert [each.span for each in lw.check(definition).warnings] == [found[0].message.diagnostic.span]


@pytest.mark.parametrize("code", ["possible-race", "data-race"])
@pytest.mark.parametrize("kind", KINDS)
def test_allow_silences_it(kind, code):
    definition, call = kind(allow=[code])
    with heard() as found:
        same(call(), [2])
    assert not found and not lw.check(definition).warnings


def test_it_comes_from_the_cache_too(monkeypatch):
    with heard():
        kernel()[1]()
    monkeypatch.setattr("lanewise.definitions.driver.pipeline.check", None)
    made, _ = kernel()
    with heard() as found:
        line, _ = sys._getframe().f_lineno, made(X, 7)
        made(X[:3], 7)
        made(X[:2], 7)
    ((warning, at),) = [(each.message, each.lineno) for each in found]
    assert at == line and isinstance(warning, UserWarning) and "at[0] = i" in str(warning)
    assert pickle.loads(pickle.dumps(warning)).diagnostic == warning.diagnostic


def test_as_an_error_it_refuses_every_call_before_anything_is_written():
    made, at = kernel()[0], np.zeros(1, np.int64)
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            with pytest.raises(lw.CheckWarning):
                made(X, 7, at)
    same(at, [0])


def test_unchecked_can_be_allowed():
    @lw.kernel(block=1, grid=1)
    def put(out: Out[i64, 1], value: lw.Const[int]) -> None:
        out[0] = value

    assert [each.code for each in lw.check(put).warnings] == ["unchecked"]
    assert not lw.check(put.options(allow=["unchecked"])).warnings
