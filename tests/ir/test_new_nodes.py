"""A new kind of operation cannot pass through the compiler unnoticed."""

import ast
import inspect
import textwrap
from dataclasses import dataclass, replace
from typing import get_args

import pytest

from lanewise.analysis import intervals, uniformity
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.uniformity.values import Values
from lanewise.checks.collectives import check_collectives
from lanewise.checks.safety import prove
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.diagnostics.span import Span
from lanewise.ir import effects, rewrite, verify, walk
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.printer import print_kernel
from lanewise.ir.types import boolean, fields_of, i64
from lanewise.ir.values import Buffer, RawMask, Subset, TileGroup, Value
from lanewise.logic.poly import Poly
from lanewise.lower.simplify import simplify

SPAN = Span("example.py", 1)
ARRAY = Buffer("array", "global", i64, (Poly.of(8),), True, SPAN)
LOCAL = Buffer("local", "local", i64, (Poly.of(8),), True, SPAN)
EMPTY = n.Region((), n.Yield(SPAN))


def defined():
    return Value(i64, "defined")


def read():
    return Value(i64, "read")


def place():
    return n.Place(ARRAY, (read(),), fields_of(i64)[0], Value(boolean, "read"))


def atomic(op):
    return n.Atomic(SPAN, defined(), op, place(), (read(),))


def kernel_of(op):
    return Kernel("k", SPAN, {}, (), (ARRAY,), (32, 1, 1), (Poly.of(1),) * 3, 32, n.Region((op,), n.Return(SPAN)))


# Each value's name says whether the operation reads it or defines it.
EXAMPLES = [
    n.Prim(SPAN, defined(), "add", (read(), read())),
    n.Coordinate(SPAN, defined(), "thread_idx", 0),
    n.Check(SPAN, defined(), "assertion", (read(),), ("has ", n.Formatted(read()))),
    n.Load(SPAN, defined(), place()),
    n.Store(SPAN, place(), read()),
    n.WideAccess(SPAN, (defined(), defined()), place(), 0),
    atomic("add"),
    n.Prefetch(SPAN, place(), 1),
    n.CommitCopies(SPAN),
    n.WaitCopies(SPAN, 1),
    n.CopyAsync(SPAN, replace(place(), buffer=LOCAL), place(), 8, 8),
    n.Clear(SPAN, LOCAL),
    n.Fence(SPAN, "block"),
    n.Barrier(SPAN, (defined(),), "count", read()),
    n.Collective(SPAN, (defined(),), "shuffle", Subset(32, read(), read(), TileGroup(32)), (read(),), read()),
    n.ActiveLanes(SPAN, defined()),
    n.DemandUniform(SPAN, read(), "width"),
    n.Print(SPAN, (n.Formatted(read()),)),
    n.Clock(SPAN, defined()),
    n.Failed(SPAN, defined()),
    n.Sleep(SPAN, read()),
    n.Service(SPAN, (defined(),), "send", (read(),)),
    n.If(SPAN, (defined(),), read(), EMPTY, replace(EMPTY)),
    n.Loop(SPAN, (defined(),), n.Label(), (defined(),), (read(),), EMPTY),
    n.For(SPAN, (defined(),), n.Label(), (defined(),), (read(),), EMPTY, defined(), read(), read(), read()),
    n.Scope(SPAN, (defined(),), n.Label(), EMPTY),
]
each_example = pytest.mark.parametrize("op", EXAMPLES, ids=lambda op: type(op).__name__)


def parts(node, kind):
    """Found by reflection, and so without any list that the compiler keeps."""
    if isinstance(node, kind):
        return [node]
    inner = node if isinstance(node, tuple) else [getattr(node, name) for name in getattr(node, "__match_args__", ())]
    return [found for part in inner for found in parts(part, kind)]


@dataclass(frozen=True)
class NewStore:
    span: Span
    place: n.Place


@pytest.mark.parametrize(
    "consumer",
    [
        effects.accesses_of,
        effects.is_pure,
        effects.orders_memory,
        walk.results_of,
        walk.params_of,
        walk.regions_of,
        walk.operands_of,
        lambda op: rewrite.map_regions(op, lambda region: region),
        lambda op: Interpreter(kernel_of(EXAMPLES[1])).step(op),
    ],
)
def test_no_question_about_an_unknown_operation_gets_an_answer(consumer):
    with pytest.raises(AssertionError, match="NewStore"):
        consumer(NewStore(SPAN, place()))


@pytest.mark.parametrize(
    "stage",
    [
        print_kernel,
        verify.verify,
        uniformity.analyse,
        intervals.analyse,
        Lockstep,
        check_collectives,
        prove,
        simplify,
        Interpreter,
    ],
)
def test_no_stage_takes_a_kernel_with_an_unknown_operation(stage):
    with pytest.raises(AssertionError, match="NewStore"):
        stage(kernel_of(NewStore(SPAN, place())))


@pytest.mark.parametrize(
    "function",
    [
        effects.effects_of,
        walk.results_of,
        walk.operands_of,
        verify.Verifier.op,
        intervals._Analysis.op,
        Values.run,
        Lockstep._gives_one_value,
        SymbolicExecutor.step,
        Interpreter.step,
    ],
    ids=lambda function: function.__qualname__,
)
def test_the_match_names_every_operation_and_has_no_default(function):
    """So teaching `ir.walk` about a new store does not hide it from the race finder, or from any of these."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    named = {ast.unparse(node.cls) for node in ast.walk(tree) if isinstance(node, ast.MatchClass)}
    assert named >= {f"n.{kind.__name__}" for kind in get_args(n.Leaf)}
    assert "assert_never(op)" in ast.unparse(tree)


def test_every_operation_has_an_example():
    assert {type(op) for op in EXAMPLES} == set(get_args(n.Op))


@each_example
def test_walks_and_rewrites_find_every_value_and_region(op):
    reads, defines = ({value for value in parts(op, Value) if value.name == name} for name in ("read", "defined"))
    rewritten = set()
    rewrite.map_operands(op, lambda value: rewritten.add(value) or value)
    assert set(walk.operands_of(op)) == rewritten == reads
    assert {*walk.results_of(op), *walk.params_of(op)} == defines
    assert list(walk.regions_of(op)) == parts(op, n.Region)
    assert set(parts(rewrite.clone(kernel_of(op).body, {}), Value)) & (reads | defines) == reads


@each_example
def test_the_text_that_keys_the_cache_shows_every_value_and_array(op):
    text = print_kernel(kernel_of(op))
    assert text.count("%") == len(parts(op, Value))
    assert walk.buffers_in(kernel_of(op).body) == parts(op, Buffer)


def test_the_printer_refuses_a_field_that_it_cannot_show():
    with pytest.raises(AssertionError, match="unreachable"):
        print_kernel(kernel_of(n.Fence(SPAN, {"a": "dict"})))


@pytest.mark.parametrize(
    ("op", "writes", "orders", "pure"),
    [
        (n.Load(SPAN, defined(), place()), [], False, True),
        (n.Store(SPAN, place(), read()), [ARRAY], False, False),
        (n.Clear(SPAN, LOCAL), [LOCAL], False, False),
        (atomic("add"), [ARRAY], False, False),
        (atomic("load"), [], True, False),
        (atomic("store"), [ARRAY], True, False),
        (n.Fence(SPAN, "device"), [], True, False),
        (n.Barrier(SPAN), [], True, False),
        (n.Collective(SPAN, (), "sync", TileGroup(32)), [], True, False),
        (n.Collective(SPAN, (defined(),), "any", TileGroup(32), (read(),)), [], False, True),
        (n.Collective(SPAN, (defined(),), "any", RawMask(read()), (read(),)), [], False, False),
    ],
)
def test_effects_are_as_the_nodes_document_them(op, writes, orders, pure):
    assert (effects.written_by(op), effects.orders_memory(op), effects.is_pure(op)) == (writes, orders, pure)
