"""The picture of lanes shows who reaches each line, what is uniform there, and what is refused."""

import runpy
from xml.etree import ElementTree

import pytest
from support.pages import PAGES, ROOT, blocks_in
from support.snippets import snippet, typed

import lanewise as lw
from lanewise.definitions.kernel import Kernel
from lanewise.language.source import source_of
from lanewise.visualise.source_lines import WarpLanes, rows_of

ALL, EVEN = (1 << 32) - 1, 0x55555555


def rows(body):
    kernel, _ = snippet(body, "block=64, threads=n")
    return {row.text.strip(): row for row in rows_of(source_of(kernel), typed(kernel), [])}


def texts(svg):
    return [each.text.replace("\xa0", " ") for each in ElementTree.fromstring(svg).iterfind("{*}text")]


def test_each_line_has_the_lanes_that_reach_it():
    found = rows("""
        if lane % 2 == 0:
            v += 1
        elif t < 8:
            v += 2
        if flag > 0:
            v += 3
        while v > 0:
            v -= 4
        if v == 0:
            return
        v += 5
    """)
    assert found["v += 1"].warps == (WarpLanes(EVEN, True),) * 2
    assert found["v += 2"].warps == (WarpLanes(0b10101010, True), WarpLanes(0, True))
    assert found["v += 3"].warps == found["if v == 0:"].warps == (WarpLanes(ALL, True),) * 2
    assert found["v -= 4"].warps == found["return"].warps == found["v += 5"].warps == (WarpLanes(ALL, False),) * 2


def test_each_line_tells_how_far_its_value_is_the_same():
    found = rows("""
        a = warp.tile(8).reduce_sum(v)
        b, c = t // 32, flag + 1
        for j in range(n):
            if lane % 2 == 0:
                d = v + 1
    """)
    assert [(row.width, row.remark) for row in found.values()][-5:] == [
        (8, "a: same in 8 lanes"),
        (32, "b: same in a warp; c: same in the block"),
        (32, "j: same in the block"),
        (1, "condition: per lane"),
        (1, "d: per lane"),
    ]


def test_a_refusal_in_a_helper_is_marked_at_its_call_and_text_stays_text():
    @lw.func
    def vote(v):
        return lw.warp().any(v > 0)

    @lw.kernel(block=96, grid=1)
    def faulty(out: lw.Out[lw.i32, 96]) -> None:
        if lw.thread_idx.x < 40:  # </text><script> & more
            out[lw.thread_idx.x] = 1 if vote(out[lw.thread_idx.x]) else 0

    found = texts(faulty.source("lanes"))
    assert found[1:4] == ["warp 0", "warp 1", "warp 2"]
    assert "    if lw.thread_idx.x < 40:  # </text><script> & more" in found
    call = next(at for at, text in enumerate(found) if "vote(" in text)
    assert found[call + 1].startswith("error[divergent-collective]")


@pytest.mark.parametrize("warp_size", [32, 64])
def test_every_example_can_be_drawn(warp_size):
    for path in [*ROOT.glob("examples/idioms/*.py"), ROOT / "examples/heat.py"]:
        for kernel in runpy.run_path(str(path)).values():
            if isinstance(kernel, Kernel):
                with lw.target(warp_size=warp_size):
                    assert any(text.startswith(f"def {kernel.name}(") for text in texts(kernel.source("lanes")))


def test_the_manual_shows_todays_picture(tmp_path, request):
    (tmp_path / "total.py").write_text(next(blocks_in(PAGES[0])).text.rpartition("print(")[0])
    picture = runpy.run_path(str(tmp_path / "total.py"))["total"].source("lanes")
    if request.config.getoption("--update-golden"):
        (ROOT / "docs/lanes.svg").write_text(picture)
    assert picture == (ROOT / "docs/lanes.svg").read_text()
