"""The checked kernel lists the accesses that a `possible-race` names, for the watch at run time."""

import pytest
from support.snippets import snippet, typed

from lanewise.checks.safety import prove

GUARDED = "if i < n:\n    y[i] = 1\nif v == 7 and n > 0:\n    y[0] = i32(t)"


def watched_lines(body, settings=""):
    kernel, lines = snippet(body, f"block=128, threads=n, {settings}")
    return {(lines[span.line - 1].strip(), buffer.name) for span, buffer in prove(typed(kernel)).kernel.watched}


def test_both_sides_of_every_possible_race_are_watched():
    assert watched_lines(GUARDED) == {("y[i] = 1", "y"), ("y[0] = i32(t)", "y")}


@pytest.mark.parametrize("code", ["data-race", "possible-race"])
def test_nothing_is_watched_where_the_warning_is_allowed(code):
    assert not watched_lines(GUARDED, f"allow=[{code!r}]")


@pytest.mark.parametrize("body", ["if i < n:\n    y[i] += 1", "y[v] = i32(t)"], ids=["proved", "unproved"])
def test_nothing_is_watched_without_a_warning(body):
    assert not watched_lines(body)
