"""Configuration from dicts and files, and as `show --as config` writes it."""

import json
import tomllib

import numpy as np
import pytest
from support.expect import close, fails, floats
from support.steps import scale

import lanewise as lw
from lanewise import Array, Out, f32, i32

n, m = lw.sizes("n m")


class Window(lw.Struct):
    low: f32
    high: f32


@lw.algorithm
def shape(
    x: Array[f32, n],
    taps: Array[f32, m],
    y: Out[f32, n],
    window: Window = Window(low=-9.0, high=9.0),  # noqa: B008
    steps: tuple[i32, bool] = (0, False),
    mode: str = "same",
) -> None:
    y[:] = np.roll(np.convolve(x, taps, mode)[: len(x)].clip(window.low, window.high), steps[0] * steps[1])


SEQUENCE = lw.Sequence(
    {"raw": Array[f32, n]},
    [
        lw.step(scale, x="raw", y="a"),
        lw.step(scale, x="a", y="b", gain=2.0),
        lw.step(shape, x="b", taps=np.float32([1]), y="y").named('größe "1"'),
    ],
    ["y"],
)
X = floats(20)
STORED = """\
[scale]
gain = -1
options = {block = 128}

[scale_2]
gain = 0.5  # größer

['größe "1"']
taps = [1, 0.5]
window = {low = -0.25, high = inf}
steps = [3, true]
mode = "full"
"""
WANTED = np.roll(np.convolve(-0.5 * X, [1, 0.5])[:20].clip(-0.25), 3)
FORMS = {
    "run.toml": STORED.encode(),
    "RUN.TOML": STORED.replace("\n", "\r\n").replace(" = ", "\t= ").encode("utf-8-sig"),
    "old.toml": STORED.replace("\n", "\r").encode(),
    "run.json": json.dumps(tomllib.loads(STORED), indent="\t", ensure_ascii=False).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_as_people_save_them(name, tmp_path, target):
    (tmp_path / name).write_bytes(FORMS[name])
    configured = SEQUENCE.configure(str(tmp_path / name))
    close(configured.run(raw=X)["y"], WANTED)
    close(SEQUENCE.run(raw=X)["y"], 2 * X)
    assert tomllib.loads(configured.source("config"))["scale"]["options"] == {"block": 128}


def test_what_is_shown_can_be_read_again():
    shown = SEQUENCE.configure(tomllib.loads(STORED)).source("config")
    assert "# taps is an array of shape (2,)" in shown
    again = SEQUENCE.configure(tomllib.loads(shown)).configure({'größe "1"': {"taps": np.float32([1, 0.5])}})
    close(again.run(raw=X)["y"], WANTED)
    assert again.source("config") == shown


@pytest.mark.parametrize(
    ("tables", "text"),
    [
        ({"Scael": {}}, "did you mean `scale`"),
        ({"scale": {"gian": 1}}, r"`scale.gian`(.|\n)*did you mean `gain`"),
        ({"scale": 3}, "a table"),
        ({"scale": {"gain": "3"}}, "`scale.gain`: expected f32"),
        ({"scale": {"gain": True}}, "expected f32"),
        ({"scale": {"gain": 1e300}}, "fits f32"),
        ({"scale": {"x": "b"}}, "wired to a buffer"),
        ({"scale": {"options": {"blok": 1}}}, "did you mean `block`"),
        ({"scale": {"options": {"block": "big"}}}, "scale.options.block"),
        ({"scale": {"options": {"block": 5000}}}, "block"),
        ({"scale": {"options": 128}}, "a table of settings"),
        ({'größe "1"': {"steps": [0.5, True]}}, r"steps\[0\]"),
        ({'größe "1"': {"window": {"low": 1, "hihg": 2}}}, "did you mean `high`"),
        ({'größe "1"': {"window": {"low": 1}}}, "low, high"),
        ({'größe "1"': {"taps": [[1]]}}, "taps"),
        ({'größe "1"': {"taps": np.ones(3)}}, "f64"),
        ({'größe "1"': {"mode": 3}}, "a str"),
        ([1], "a table of steps"),
    ],
)
def test_what_is_refused(tables, text):
    with fails(lw.ArgumentError, "bad-config", text):
        SEQUENCE.configure(tables)


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.toml", b"[scale]\ngain = = 1", "line 2"),
        ("a.toml", STORED.encode("utf-16"), "UTF-8"),
        ("a.toml", STORED.encode("latin-1"), "UTF-8"),
        ("a.toml", b"[scale]\ngian = 1", "gain"),
        ("a.json", b'{"scale": {"gain": 1, "gain": 2}}', "twice"),
        ("a.json", b"", "syntax"),
        ("a.toml", "[scale]\ngain =\u00a02.0\n".encode(), "xa02.0"),
        ("a.json", b"{\n// the gain\n}", "// the gain"),
        ("a.yaml", b"", ".toml or .json"),
        ("missing.toml", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, text, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with fails(lw.ArgumentError, "bad-config", text) as caught:
        SEQUENCE.configure(tmp_path / name)
    assert name in str(caught.value)
