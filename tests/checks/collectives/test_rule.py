"""The rule for collectives, on the small programs in this folder. The sanitizer confirms what is accepted."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.expect import ints
from support.snippets import snippet, typed

import lanewise as lw
from lanewise.checks.collectives import check_collectives
from lanewise.devices.debug.witnesses import run_trials

FOLDER = Path(__file__).parent
LAUNCH = "block=128, threads=n"


def programs():
    for file in ("butterflies.txt", "control.txt", "halves.txt", "masks.txt", "memory.txt"):
        for section in (FOLDER / file).read_text().split("\n=== ")[1:]:
            heading, body = section.split("\n", 1)
            title, _, settings = heading.partition(" | ")
            yield pytest.param(body, settings or LAUNCH, id=title)


def conditions():
    for section in (FOLDER / "conditions.txt").read_text().split("\nwith ")[1:]:
        settings, *lines = section.strip().splitlines()
        yield pytest.param(settings, [line.split(maxsplit=1) for line in lines], id=settings)


def refusals(body, settings=LAUNCH, warp_size=32):
    """The source line and the code of each error."""
    kernel, lines = snippet(body, settings)
    found = check_collectives(typed(kernel, warp_size), run_trials)
    assert all(each.help and each.label for each in found)
    return {(each.line, lines[each.line - 1].strip(), each.code) for each in found}, lines


@pytest.mark.parametrize(("body", "settings"), list(programs()))
def test_exactly_the_marked_lines_are_refused(body, settings):
    found, lines = refusals(body, settings)
    marked = [(number, line.strip(), line.partition("  # ")[2]) for number, line in enumerate(lines, 1)]
    assert found == {(number, line, code) for number, line, codes in marked for code in codes.split()}


@pytest.mark.parametrize(("settings", "cases"), list(conditions()))
def test_the_widest_group_over_which_a_condition_is_the_same(settings, cases):
    groups = {"block": "block", **{str(width): f"warp.tile({width})" for width in (32, 16, 8, 4, 2, 1)}}
    probes = "".join(f"    {group}.sync()\n" for group in groups.values())
    found, lines = refusals("".join(f"if {condition}:\n{probes}" for _, condition in cases), settings)
    missed = {number for number, _, code in found if code != "partial-warp"}
    starts = [number for number, line in enumerate(lines, 1) if line.startswith("    if ")]
    widest = [next(name for at, name in enumerate(groups, start + 1) if at not in missed) for start in starts]
    assert {condition: name for name, (wanted, condition) in zip(widest, cases, strict=True) if name != wanted} == {}


@pytest.mark.parametrize(
    ("condition", "accepted"),
    [
        ("t < 32", False),
        ("t // 32 == flag", False),
        ("i < 32 * m", False),
        ("warp.tile(32).any(v > 0)", False),
        ("t < 64", True),
        ("t < lw.warp_size", True),
        ("i // lw.warp_size < n", True),
        ("lw.warp_idx == flag", True),
        ("warp.ballot(v > 0)", True),
    ],
)
def test_warps_of_64_lanes(condition, accepted):
    found, _ = refusals(f"if {condition}:\n    warp.tile(32).sync()\n    warp.sync()", warp_size=64)
    assert [line for _, line, _ in found] == ([] if accepted else ["warp.sync()"])


def test_a_block_of_32_is_part_of_a_64_lane_warp():
    found, _ = refusals("warp.sync()", "block=32, threads=n", warp_size=64)
    assert [code for _, _, code in found] == ["partial-warp"]


@pytest.mark.parametrize(
    ("body", "settings"), [case for case in programs() if not re.search("  # (?!unproved)", case.values[0])]
)
def test_the_sanitizer_finds_no_member_missing_in_an_accepted_program(body, settings):
    kernel, _ = snippet(body, settings)
    x, y = ints(192), np.zeros(192, np.int32)
    with lw.target("debug"):
        assert kernel(x, y, 2, 3) is None


def test_the_frontend_s_errors_and_these_come_in_one_run():
    kernel, lines = snippet("missing()\nif v > 0:\n    warp.sync()\n    lw.sync_threads()")
    with pytest.raises(lw.CompileError) as caught:
        lw.check(kernel)
    found = [(re.sub(r"\s", "", lines[each.line - 1]), each.code) for each in caught.value.diagnostics]
    assert found == [
        ("missing()", "undefined-name"),
        ("warp.sync()", "divergent-collective"),
        ("lw.sync_threads()", "divergent-barrier"),
    ]
