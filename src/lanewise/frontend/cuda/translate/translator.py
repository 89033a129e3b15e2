"""Dispatches on the kind of each node, and joins the paths of branches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from clang.cindex import CursorKind

from lanewise.frontend.cuda.translate import calls, memory, objects
from lanewise.frontend.cuda.translate.assembly import assembly
from lanewise.frontend.cuda.translate.builtins import BUILTINS
from lanewise.frontend.cuda.translate.context import Context
from lanewise.frontend.cuda.translate.expressions import EXPRESSIONS, FUNCTIONS, folded, object_of
from lanewise.frontend.cuda.translate.interface import Unsupported
from lanewise.frontend.cuda.translate.loops import LOOPS
from lanewise.frontend.cuda.translate.merging import Merger, selected
from lanewise.frontend.cuda.translate.range_for import range_for
from lanewise.frontend.cuda.translate.statements import STATEMENTS
from lanewise.frontend.cuda.translate.tree import Node, decayed
from lanewise.frontend.cuda.translate.values import EMPTY, Contents, Lvalue, Pointer, Result, Rvalue, Storage
from lanewise.ir import nodes as n
from lanewise.ir.structured import Edge, IsLive, Join
from lanewise.ir.types import boolean
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value
from lanewise.logic import ranges

K = CursorKind
MAX_STEPS = 200_000
"""Nodes that one attempt may visit."""
_MAX_SPECULATED = 12
_NAMES = {
    K.CXX_NEW_EXPR: "`new`", K.CXX_DELETE_EXPR: "`delete`", K.CXX_THROW_EXPR: "`throw`", K.CXX_TRY_STMT: "`try`",
    K.CXX_DYNAMIC_CAST_EXPR: "`dynamic_cast`", K.CXX_TYPEID_EXPR: "`typeid`",
}  # fmt: skip


def _call(cx: Context, node: Node, as_place: bool) -> Result:
    if (constructor := objects.constructor_of(node)) is not None:
        if constructor.cursor.is_default_method() and node.arguments:
            return objects.plain_copy(cx, node.type, node.arguments[0])
        place = memory.temporary(cx, node.type, role="constructed")
        objects.construct(cx, place, constructor, node.arguments)
        return memory.load_cells(cx, place.pointer, node.type.size, node.type.leaves)
    callee, given = node.referenced, node.arguments
    if callee is None and len(given) == len(node.operands) == 1:
        # A copy that may be elided.
        return cx.value(given[0])
    # In `f(x)(y)`, libclang takes `f` for the callee of both calls.
    is_result = callee and not callee.name.startswith("operator") and node.operands[0].bare.kind is K.CALL_EXPR
    if callee is None or is_result or callee.kind not in FUNCTIONS:
        if callee is not None and callee.kind is K.DESTRUCTOR:
            raise Unsupported("a call of a destructor")
        return _indirect_call(cx, node)
    if callee.has(K.CUDAGLOBAL_ATTR):
        raise Unsupported("a launch from a kernel")
    if callee.kind is K.FUNCTION_DECL or callee.cursor.is_static_method():
        if callee.definition is None or callee.definition.body is None:
            if callee.name in BUILTINS:
                return BUILTINS[callee.name](cx, node)
            if callee.name.startswith("__builtin") and node.constant is not None:
                return folded(cx, node)
        return calls.inline(cx, callee, None, calls.arguments_for(cx, callee, given))
    is_operator = len(given) > len(callee.arguments) and callee.name.startswith("operator")
    if callee.name == "operator=" and callee.cursor.is_default_method():
        value = objects.plain_copy(cx, node.type, given[-1])
        whole = cx.place(given[0]) if is_operator else object_of(cx, node.operands[0].bare)
        with cx.at(given[0] if is_operator else node):
            return memory.store(cx, calls.as_object_of(callee, whole), value)
    whole = cx.place(given[0]) if is_operator else object_of(cx, node.operands[0].bare)
    values = calls.arguments_for(cx, callee, given[is_operator:])
    return calls.inline(cx, callee, calls.as_object_of(callee, whole), values)


def _indirect_call(cx: Context, node: Node) -> Result:
    pointer = cx.pointer(node.operands[0])
    if not pointer.targets or any(target.space != "function" for target in pointer.targets):
        raise Unsupported("a call through a function pointer")
    values = calls.arguments_for(cx, pointer.targets[0].node, node.arguments)

    def call(target: Storage) -> Rvalue:
        result = calls.inline(cx, target.node, None, values)
        return result.pointer if isinstance(result, Lvalue) else result

    result, wanted = memory.for_each_target(cx, pointer, "calls", call), pointer.targets[0].node.result_type
    if isinstance(result, Pointer) and wanted.kind == "reference":
        return memory.dereferenced(result, wanted.target)
    return result


_EXPRESSIONS = EXPRESSIONS | {
    K.CALL_EXPR: _call,
    K.INIT_LIST_EXPR: lambda cx, node, _: objects.braced(cx, node.type, node),
}
_STATEMENTS = STATEMENTS | LOOPS | {K.CXX_FOR_RANGE_STMT: range_for, K.ASM_STMT: assembly}


class _Join(Join[Result]):
    def __init__(self, cx: Context, edges: Sequence[Edge[Result]]) -> None:
        super().__init__(cx, edges)
        self.cx = cx
        self.merger = Merger(cx, self.ranged_phi, lambda path: cx.within(edges[path].region))

    def ranged_phi(self, operands: Sequence[Operand], name: str) -> Operand:
        cx, result = self.cx, self.phi(operands, name)
        if result is not operands[0] and not result.type.is_float:
            cx.ranges[result] = reduce(ranges.hull, map(cx.range_of, operands))
            cx.natural[result] = all(map(cx.is_natural, operands))
        return result

    def merge(self, values: Sequence[Result], name: str = "") -> Result:
        places = [value for value in values if isinstance(value, Lvalue) and not value.bit_field]
        if len(places) == len(values):
            return replace(places[0], pointer=self.merger.pointers([place.pointer for place in places], name))
        loaded: list[Rvalue] = []
        for edge, value in zip(self.edges, values, strict=True):
            if isinstance(value, Lvalue):
                outer, self.cx.variables = self.cx.variables, edge.variables
                with self.cx.within(edge.region):
                    value = memory.load(self.cx, value)
                self.cx.variables = outer
            loaded.append(value)
        return self.merger.values(loaded, name)

    def merge_variable(self, name: str, values: Sequence[Result]) -> Result:
        held = [value if isinstance(value, Contents) else EMPTY for value in values]
        return self.merger.contents(held, self.cx.knowledge.by_key[name].name)


class Translator(Context):
    steps = 0

    def join(self, edges: Sequence[Edge[Result]]) -> Join[Result]:
        return _Join(self, edges)

    def _merged(
        self, edges: Sequence[Edge[Result]], before: dict[str, Result], is_live: IsLive | None
    ) -> tuple[Join[Result], Result]:
        """An expression may assign, and its temporaries live on after a branch within it."""
        return super()._merged(edges, before, is_live or (lambda _: True))

    def without_branching(self, condition: Operand, then: Edge[Result], otherwise: Edge[Result]) -> Result:
        a, b, items = then.value, otherwise.value, [*then.region.items, *otherwise.region.items]
        if a is None or b is None or isinstance(a, Lvalue) or isinstance(b, Lvalue) or len(items) > _MAX_SPECULATED:
            return None
        assigns = any(
            edge.variables.get(key) is not held for edge in (then, otherwise) for key, held in self.variables.items()
        )
        if assigns or not all(isinstance(item, n.Prim) for item in items):
            return None
        self.absorb(then.region)
        self.absorb(otherwise.region)
        self.variables = then.variables | otherwise.variables
        if isinstance(a, Value | Constant) and isinstance(b, Value | Constant) and a.type is boolean:
            if b == FALSE or a == TRUE:
                return self.prim("and", condition, a) if b == FALSE else self.prim("or", condition, b)
        return selected(self, condition, a, b)

    def evaluate(self, node: Node, as_place: bool = False) -> Result:
        outer, self.node = self.node, node
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise Unsupported("a kernel this large, once its calls are inlined")
        if (translate := _EXPRESSIONS.get(node.kind)) is None:
            raise Unsupported(_NAMES.get(node.kind, "this kind of expression"))
        result = translate(self, node, as_place)
        self.node = outer
        return result

    def value(self, node: Node) -> Rvalue:
        found = self.evaluate(node)
        if not isinstance(found, Lvalue):
            return found
        outer, self.node = self.node, node
        loaded = memory.load(self, found)
        self.node = outer
        return loaded

    def place(self, node: Node) -> Lvalue:
        found = self.evaluate(node, True)
        if isinstance(found, Lvalue):
            return found if found.known is None else replace(found, known=None)
        with self.at(node):
            place = memory.temporary(self, node.type if isinstance(found, Contents) else decayed(node.type))
            memory.store(self, place, found)
        return place

    def initialize(self, place: Lvalue, node: Node) -> None:
        objects.initialize(self, place, node)

    def execute(self, node: Node) -> None:
        before = set(self.variables)
        if node.is_expression:
            self.evaluate(node, True)
        else:
            with self.at(node):
                if (translate := _STATEMENTS.get(node.kind)) is None:
                    raise Unsupported(_NAMES.get(node.kind, "this kind of statement"))
                translate(self, node)
        if node.kind not in (K.DECL_STMT, K.LABEL_STMT):
            self.forget_all_but(before)
