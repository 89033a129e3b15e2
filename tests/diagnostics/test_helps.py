"""The code that a help shows compiles.

A fixed piece of code is taken from the source of every message, and compiled in a small program. One that quotes the
user's own code is compiled in that user's program. `checks/bounds/test_remedies.py` tries the offers of `requires`.
"""

import ast
import math
import re
import textwrap
from pathlib import Path

import pytest
from support.snippets import defined, typed

import lanewise as lw

TESTS, HOLE = Path(__file__).parents[1], "HOLE"
HEAD = """\
import math, operator
from operator import add
import lanewise as lw
from lanewise import Array, Mut, f32, i32, i64
n, m, k = lw.sizes("n m k")
class Request(lw.Struct):
    value: f32
@lw.actor(block=32)
def forward(ctx: lw.ActorContext, msg: Request, to: lw.Address[Request]) -> None:
    pass
@lw.actor(block=32)
def double(ctx: lw.ActorContext, msg: Request) -> None:
    pass
@lw.func
def f(value):
    return value > 0
p = f
"""
LANE = "warp, t = lw.warp(), lw.thread_idx.x\nv, value, index, mask, condition = i32(t), 1, 0, 0xFFFFFFFF, t > 3\n"
KERNEL = "@lw.kernel(block=32, grid=1, allow=['data-race'], requires=[n >= 32])\ndef main(x: Mut[i32, n]) -> None:"
ARRAYS = "@lw.parallel\ndef main(x: {0}, y: {0}, z: Array[f32, m]) -> f32:"
PLACES = {
    "a kernel": (KERNEL, LANE + "{}"),
    "a kernel that splits": (KERNEL, LANE + "a, b = warp.diverge(condition)\n{}"),
    "a kernel with a condition": (KERNEL, LANE + "p = condition\nwith {} as (a, b):\n    pass"),
    "a kernel with a tile": (KERNEL, LANE + "s, i = lw.shared(i32, 32), t\n{}"),
    "a kernel with fragments": (
        "@lw.kernel(block=32, grid=1)\ndef main(view: Mut[f32, 16, 16]) -> None:",
        "warp, a, b, acc = lw.warp(), view, view, lw.fragment(f32, 16, 16)\nfragment = acc\n{}",
    ),
    "a stencil": ("@lw.stencil\ndef main(a: Array[f32, n, m], b: Mut[f32, n, m], pos: lw.GridPos) -> None:", "{}"),
    "an actor": ("@lw.actor(block=32)\ndef main(ctx: lw.ActorContext, msg: Request) -> None:", "{}"),
    "an array function": (ARRAYS.format("Array[f32, n]"), "size, zero = m, 0.0\n{}\nreturn 0.0"),
    "one of matrices": (ARRAYS.format("Array[f32, n, n]"), "{}\nreturn 0.0"),
}
OWNERS = r"(?<![\w.])(?:lw|ctx|pos|warp)\."


def messages(tree):
    """Each string that is no docstring, with `HOLE` for what an f-string fills in."""
    nodes = list(ast.walk(tree))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in (node for node in nodes if node not in skipped):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else HOLE for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value.replace("{}", HOLE)


def code_in(text):
    return re.findall(r"`([^`\n]+)`", text)


@pytest.fixture(scope="module")
def pieces():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(lw.__file__).parent.rglob("*.py"))
    return sorted({code for tree in trees for text in messages(tree) for code in code_in(text)})


def statement(code):
    return f"{code}\n    pass" if code.endswith(":") else code


def compiles(code):
    """On the host, or in some kind of definition."""
    programs = [
        f"{header}\n{textwrap.indent(body.format(statement(code)), '    ')}\nlw.check(main)\n"
        for header, body in PLACES.values()
    ]
    for program in (*programs, f"s, a, b = 0, n, m\n{statement(code)}\n"):
        try:
            defined(HEAD + program)
        except (lw.Error, SyntaxError, NameError, AttributeError, TypeError):
            continue
        return True
    return False


def test_every_name_in_a_message_exists(pieces):
    modules = {"lw": lw, "lw.unsafe": lw.unsafe, "lw.random": lw.random, "math": math}
    named = re.findall(r"\b(lw\.unsafe|lw\.random|lw|math)\.(\w+)", " ".join(pieces))
    assert len(named) > 100
    assert [(owner, name) for owner, name in named if HOLE not in name and not hasattr(modules[owner], name)] == []


@pytest.mark.filterwarnings("ignore:`lw.target")
def test_every_call_in_a_message_compiles(pieces):
    calls = [code for code in pieces if re.search(OWNERS + r"[\w.\[\]]+\(", code) and "..." not in code]
    calls = [code for code in calls if not re.search(rf"\.\w*{HOLE}|^class ", code)]
    assert len(calls) > 30
    fillings = ("x", "32", "k", "cpu")
    filled = {code: dict.fromkeys(code.replace(HOLE, each) for each in fillings) for code in calls}
    for code in calls:
        type_then_shape = code.replace(HOLE, "f32", 1).replace(HOLE, "32")
        filled[code][type_then_shape] = None
    assert [code for code in calls if not any(map(compiles, filled[code]))] == []


@pytest.mark.parametrize("code", ["ctx.broadcast(1, 0)", "lw.warp().broadcast(value)", "lw.sync_threads(1)"])
def test_false_code_is_found_out(code):
    assert not compiles(code)


PLACEHOLDERS = {"value": "1", "index": "0", "rank": "0", "source": "0", "count": "1", "done": "False", "v": "1"}
PLACEHOLDERS |= {"op": "min", "base": "0", "iteration": "0", "j": "0", "active": "True"}
ACTOR = """\
@lw.actor(block=64)
def k(ctx: lw.ActorContext, msg: Request, seen: Mut[i32, 1], to: lw.Address[Request]) -> None:
    if lw.atomic_add(seen, 0, 1) > 3:
        ctx.send(to, msg)
"""


def refused_programs():
    """Sources, each with the name of a definition in it."""
    yield pytest.param(HEAD + ACTOR, "k", id="an actor")
    for stem in ("data_race", "divergent_*", "inactive_lane", "partial_warp", "possible_race"):
        for path in sorted(TESTS.glob(f"diagnostics/refused/{stem}.py")):
            source = path.read_text(encoding="utf-8")
            for name in re.findall(r"@lw.kernel.*\ndef (\w+)", source):
                yield pytest.param(source, name, id=f"{path.stem}.{name}")


def diagnostics(definition):
    try:
        return lw.check(definition).warnings
    except lw.CompileError as error:
        return error.diagnostics


def compiles_at(source, name, line, code):
    """Whether the front end accepts `code` before the statement at `line`."""
    (function,) = (node for node in ast.parse(source).body if getattr(node, "name", "") == name)
    known = {getattr(node, "id", None) or getattr(node, "arg", None) for node in ast.walk(function)}
    code = re.sub(
        r"(?<![\w.])\w+", lambda word: word[0] if word[0] in known else PLACEHOLDERS.get(word[0], word[0]), code
    )
    code = re.sub(r"^for \w+", "for _", code)
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    at = max((node for node in statements if node.lineno <= line <= node.end_lineno), key=lambda node: node.col_offset)
    lines = source.splitlines()
    lines.insert(at.lineno - 1, textwrap.indent(statement(code), " " * at.col_offset))
    try:
        typed(defined("\n".join(["import math", *lines, ""]))[name])
    except lw.CompileError:
        return False
    return True


@pytest.mark.parametrize(("source", "name"), list(refused_programs()))
def test_a_repair_compiles_in_the_program_that_it_is_for(source, name):
    for found in diagnostics(defined(source)[name]):
        lines = [place.line for place in (found, *found.notes)]
        for code in code_in(found.help):
            if re.search(r"[ (]", code) and "..." not in code:
                assert any(compiles_at(source, name, line, code) for line in lines), (code, str(found))
