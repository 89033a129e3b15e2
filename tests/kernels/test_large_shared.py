"""Blocks with more shared memory than every GPU has."""

import numpy as np
import pytest
from support.cuda.target import stand_in
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Out, f32, u8


def reversal(rows):
    @lw.kernel(block=64, grid=2)
    def reverse(x: Array[f32, 2, rows, 256], y: Out[f32, 2, rows, 256]) -> None:
        flags, tile, t, b = lw.shared(u8, 3), lw.shared(f32, rows, 256), lw.thread_idx.x, lw.block_idx.x
        if t < 3:
            flags[t] = u8(t)
        for row in range(rows):
            lw.copy_async(tile[row, 4 * t : 4 * t + 4], x[b, row, 4 * t : 4 * t + 4])
        lw.commit_copies()
        lw.wait_copies()
        lw.sync_threads()
        for row in range(rows):
            for j in range(t, 256, 64):
                y[b, row, j] = tile[rows - 1 - row, 255 - j] * flags[2]

    return reverse


def test_a_block_may_have_227_kib(target):
    x = floats(2, 226, 256)
    same(reversal(226)(x), 2 * x[:, ::-1, ::-1])


def test_a_card_with_less_refuses_at_the_call(gpu, monkeypatch):
    if stand_in() is None:
        pytest.skip("needs the stand-in driver")
    monkeypatch.setattr("support.cuda.driver._SHARED_KIB", {stand_in().arch: 64})
    with lw.target("cuda"), fails(lw.TargetError, "unsupported-device", "66,576 bytes of shared memory"):
        reversal(65)(np.zeros((2, 65, 256), np.float32))


@pytest.mark.parametrize(("body", "reason"), [("lw.grid().sync()", "cooperative"), ("s[1] = 2.0", "shared memory")])
def test_format_1_leaves_out_what_it_cannot_launch(tmp_path, capsys, body, reason):
    from lanewise.cli.main import main

    source = tmp_path / f"needs_{reason[:6]}.py"
    source.write_text(
        "import lanewise as lw\n@lw.kernel(block=1, grid=2)\ndef f(y: lw.Out[lw.f32, 2]) -> None:\n"
        f"    s = lw.shared(lw.f32, 20000)\n    s[0] = 1.0\n    {body}\n    y[lw.block_idx.x] = s[0]\n"
    )
    assert main(["build", str(source), "-o", str(tmp_path / "out")]) != 0
    assert reason in capsys.readouterr().err
