"""The checks give facts, which need neither the source's text nor the words for Python."""

import ast
from pathlib import Path

from support.snippets import snippet, typed

import lanewise.checks
from lanewise.checks import findings as f
from lanewise.checks.collectives import find_collective_faults
from lanewise.checks.safety import prove
from lanewise.ir import nodes as n
from lanewise.ir.values import Block
from lanewise.logic.poly import Poly


def proved(body, settings="block=128, threads=n"):
    return prove(typed(snippet(body, settings)[0])).findings


def test_a_missed_barrier_names_its_branch_and_where_threads_begin_to_differ():
    kernel, lines = snippet("if t < 64:\n    lw.sync_threads()")
    (found,) = find_collective_faults(typed(kernel))
    assert isinstance(found, f.MissingThreads)
    assert (found.code, found.group, found.whole_warps, found.exit) == ("divergent-barrier", Block(), True, None)
    assert (found.branch.span.line, found.span.line) == (len(lines) - 1, len(lines))
    assert isinstance(found.origin.op, n.Coordinate)


def test_an_index_out_of_bounds_has_the_smallest_witness_and_a_proved_remedy():
    (found,) = proved("y[i] = 1")
    assert isinstance(found, f.OutOfBounds)
    assert (found.sizes["n"], found.thread) == (1, f.ThreadId((1,), (0,), 1))
    assert found.remedy == (f.SizeCondition(Poly.of("n"), "multiple", Poly.of(128)),)


def test_a_race_names_two_threads_and_their_element():
    (found,) = proved("y[0] = i32(t)", "block=128, grid=1, requires=[n >= 1]")
    assert type(found) is f.DataRace
    assert {found.first.thread.rank, found.second.thread.rank} == {0, 1}
    assert found.first.indices == found.second.indices == (0,)


def test_what_is_unproved_names_its_unknowns_and_one_place_can_be_unproved_in_two_ways():
    found = proved("y[v] = i32(t)", "block=128, grid=1, requires=[n >= 1]")
    assert [type(each) for each in found] == [f.UnprovedBounds, f.UnprovedRace]
    assert found[0].reason == f.Reason("unknowns", frozenset([f.Unknown("load", "x")]))


def test_settings_wrap_a_finding_and_keep_its_facts():
    (found,) = proved("y[0] = i32(t)", "block=128, grid=1, requires=[n >= 1], allow=['data-race'], strict=True")
    assert [type(each) for each in (found, found.finding, found.finding.finding)] == [f.Strict, f.Allowed, f.DataRace]
    assert (found.code, found.severity) == ("unproved", "error")


def test_only_the_wording_reads_source_text_or_makes_a_diagnostic():
    folder = Path(lanewise.checks.__file__).parent
    for path in {*folder.rglob("*.py")} - {*folder.glob("wording/*.py")}:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        assert not {node.name for node in nodes if isinstance(node, ast.alias)} & {"ast", "re", "diagnose", "Note"}, (
            path
        )
        assert not {node.attr for node in nodes if isinstance(node, ast.Attribute)} & {"text", "source_line"}, path
