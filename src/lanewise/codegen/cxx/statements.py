"""Spells the operations that have no regions, and keeps the names of the values of the function being printed."""

from __future__ import annotations

from typing import assert_never

from lanewise.codegen.cxx import collectives, prims, wide
from lanewise.codegen.cxx.dialects.base import Dialect
from lanewise.codegen.cxx.expressions import Expression, Precedence, binary, conditional, negation
from lanewise.codegen.cxx.half_pairs import half_pairs
from lanewise.codegen.cxx.inlining import Inlining
from lanewise.codegen.cxx.memory import MemoryPrinter
from lanewise.codegen.cxx.names import Names
from lanewise.codegen.cxx.parameters import FAILURE_WORDS, PRINT_WORDS
from lanewise.diagnostics.errors import InternalError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import reporting_ops
from lanewise.ir.types import u64
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, Value
from lanewise.ir.walk import contains, message_values, walk


class StatementPrinter:
    def __init__(self, kernel: Kernel, dialect: Dialect, first_site: int = 0) -> None:
        """The kernel's checks and prints are numbered from `first_site`, since kernels may share a table of sites."""
        if kernel.warp_size not in dialect.preambles:
            supported = " or ".join(map(str, dialect.preambles))
            raise InternalError(f"{dialect.name} has {supported} lanes in a warp, not {kernel.warp_size}")
        self.kernel, self.dialect = kernel, dialect
        self.names = Names({op.op for op in walk(kernel.body) if isinstance(op, n.Prim)}, dialect.keywords)
        stores = [op for op in walk(kernel.body) if isinstance(op, n.WideAccess) and "half_pair" in dialect.functions]
        definitions: dict[Operand, n.Prim] = {op.result: op for op in walk(kernel.body) if isinstance(op, n.Prim)}
        self._pairs = {id(op): pairs for op in stores if (pairs := half_pairs(op, definitions))}
        halves = {key: [it for pair in pairs for it in pair.left + pair.right] for key, pairs in self._pairs.items()}
        self.inlining = Inlining(kernel.body, halves)
        self.expressions: dict[Value, Expression] = {}
        """How each value is read: its variable, or its whole expression if it is inlined."""
        for name, value in kernel.sizes.items():
            self.variable(value, name)
        for value in kernel.scalars:
            self.variable(value)
        self.memory = MemoryPrinter(kernel, dialect, self.names, self.read)
        self._has_checks = contains(kernel.body, n.Check)
        self._sites = {id(op): site for site, op in enumerate(reporting_ops(kernel), first_site)}

    def variable(self, value: Value, hint: str = "") -> str:
        """Gives `value` a new variable, and returns its type and name."""
        self.expressions[value] = Expression(self.names.fresh(hint or value.name))
        return f"{self.dialect.types[value.type]} {self.expressions[value]}"

    def read(self, operand: Operand) -> Expression:
        return self.dialect.literal(operand) if isinstance(operand, Constant) else self.expressions[operand]

    def lines(self, op: n.Leaf | n.Collective) -> list[str]:
        dialect, memory = self.dialect, self.memory
        match op:
            case n.Prim() | n.Coordinate() | n.Load() if not self.inlining.uses[op.result]:
                return []
            case n.Prim():
                return self._define(op.result, prims.spell(dialect, op, list(map(self.read, op.args))))
            case n.Coordinate():
                return self._define(op.result, dialect.cast(op.result.type, dialect.coordinate(op.kind, op.axis)))
            case n.Load():
                return self._define(op.result, memory.load(op.place))
            case n.Store():
                return self._guarded(op.place.guard, f"{memory.element(op.place)} = {self.read(op.value)}")
            case n.WideAccess():
                return self._wide(op)
            case n.Atomic() if op.op == "store" or not self.inlining.uses[op.result]:
                return self._guarded(op.place.guard, memory.atomic(op))
            case n.Atomic():
                return self._define(op.result, memory.guarded(op.place, memory.atomic(op)))
            case n.Prefetch() if op.place.buffer.space != "global":
                return []
            case n.Prefetch():
                prefetch = dialect.call(f"prefetch_l{op.level}", None, memory.address(op.place))
                return self._guarded(op.place.guard, prefetch)
            case n.Clear():
                return [f"{dialect.call('clear', None, memory.name(op.buffer))};"]
            case n.Check():
                return self._check(op)
            case n.Print() if dialect.is_c:
                site, *values = self._report(op)
                start = dialect.call("print", None, "lw_prints", site, len(values), PRINT_WORDS)
                stores = self._stores(op, "lw_words", 0)
                pointer = f"{dialect.address_spaces['global']}{dialect.types[u64]}* lw_words"
                return [f"{{ {pointer} = {start}; if (lw_words) {stores} }}  // line {op.span.line}"]
            case n.Print():
                report = dialect.call("print", None, "lw_prints", *self._report(op), words=PRINT_WORDS)
                return [f"{report};  // line {op.span.line}"]
            case n.Failed():
                failed = dialect.call("has_failed", None, "lw_failed") if self._has_checks else self.read(FALSE)
                return self._define(op.result, failed)
            case n.Fence():
                return [f"{dialect.fences[op.scope]};"]
            case n.CopyAsync():
                ends = (f"&{memory.element(end)}" for end in (op.into, op.source))
                copy = dialect.call("copy_async", None, *ends, size=op.size, alignment=op.alignment)
                return self._guarded(op.into.guard, copy)
            case n.CommitCopies() | n.WaitCopies() if "copy_async" not in dialect.functions:
                return []
            case n.CommitCopies():
                return [f"{dialect.call('commit_copies', None)};"]
            case n.WaitCopies():
                return [f"{dialect.call('wait_copies', None, pending=op.pending)};"]
            case n.GridBarrier():
                return [f"{dialect.call('grid_sync', None)};"]
            case n.Barrier(vote=None):
                return [f"{dialect.barrier};"]
            case n.Barrier():
                (result,), vote = op.results, dialect.call(f"block_{op.vote}", None, self.read(op.predicate))
                return self._define(result, vote if op.vote == "count" else dialect.cast(result.type, vote))
            case n.Collective() if op.matrices:
                return self._tensor_core(op)
            case n.Collective():
                collective = collectives.spell(dialect, op, self.kernel.warp_size, self.read)
                return self._define(op.results[0], collective) if op.results else [f"{collective};"]
            case n.Clock():
                return self._define(op.result, dialect.call("clock", None))
            case n.Sleep():
                return [f"{dialect.call('sleep', None, self.read(op.nanoseconds))};"]
            case n.ActiveLanes() | n.DemandUniform() | n.Service():
                raise InternalError(f"the {type(op).__name__} at {op.span} was not lowered for {dialect.name}")
        assert_never(op)

    def _define(self, value: Value, expression: Expression) -> list[str]:
        if value in self.inlining.inlined:
            self.expressions[value] = expression
            return []
        if not self.inlining.uses[value]:
            return [f"(void){expression.within(Precedence.PREFIX)};"]
        return [f"const {self.variable(value)} = {expression};"]

    def _tensor_core(self, op: n.Collective) -> list[str]:
        """The results come back through the first arguments."""
        (matrix,) = op.matrices
        declared = " ".join(f"{self.variable(result)};" for result in op.results)
        args: list[Expression | str] = [self.read(operand) for operand in (*op.results, *op.args)]
        if matrix.first is None:
            return [declared, f"{self.dialect.call(f'mma_{matrix.type}_k{matrix.columns}', None, *args)};"]
        row = f"&{self.memory.element(matrix.first)}"
        return [declared, f"{self.dialect.call(f'{op.op}_x{len(op.results)}', None, *args, row)};"]

    def _guarded(self, guard: Operand, statement: Expression | str) -> list[str]:
        return [f"{statement};" if guard == TRUE else f"if ({self.read(guard)}) {statement};"]

    def _wide(self, op: n.WideAccess) -> list[str]:
        words, scalars = wide.words_type(op.size), [each.type for each in op.results or op.values]
        address = f"&{self.memory.element(op.place)}"
        address = f"((const char*){address} - {op.before})" if op.before else address
        if pairs := self._pairs.get(id(op)):
            packed = wide.paired(self.dialect, pairs, self.read)
            return self._guarded(op.place.guard, f"*({words}*){address} = {words}{packed}")
        if op.values:
            packed = wide.packed(self.dialect, list(map(self.read, op.values)), scalars)
            return self._guarded(op.place.guard, f"*({words}*){address} = {words}{packed}")
        name, loaded = self.names.fresh(f"{op.place.buffer.name}_words"), Expression(f"*(const {words}*){address}")
        if op.place.guard != TRUE:
            loaded = conditional(self.read(op.place.guard), loaded, Expression(f"{words}{{}}"))
        lines = [f"const {words} {name} = {loaded};"]
        for result, part in zip(op.results, wide.unpacked(self.dialect, name, scalars), strict=True):
            if result.name:
                lines += self._define(result, part)
            else:
                self.expressions[result] = part
        return lines

    def _check(self, op: n.Check) -> list[str]:
        holds, *more = map(self.read, op.conditions or [TRUE])
        for condition in more:
            holds = binary(holds, "&&", condition)
        lines = []
        if self.inlining.uses[op.result]:
            lines.append(f"const {self.variable(op.result, 'ok')} = {holds};")
            holds = self.read(op.result)
        if self.dialect.is_c:
            fails = self.dialect.call("unlikely", None, negation(holds))
            is_first = self.dialect.call("fail", None, "lw_failed", "lw_failure", self._sites[id(op)])
            stores = self._stores(op, "lw_failure", FAILURE_WORDS - n.MAX_MESSAGE_VALUES)
            return [
                *lines,
                f"if ({binary(fails, '&&', is_first)}) {stores}  // {op.code}, line {op.span.line}",
            ]
        fail = self.dialect.call("fail", None, "lw_failed", "lw_failure", *self._report(op))
        failed = self.dialect.unlikely.format(condition=negation(holds))
        return [*lines, f"if ({failed}) {fail};  // {op.code}, line {op.span.line}"]

    def _stores(self, op: n.Check | n.Print, words: str, first: int) -> str:
        """A block that writes the bits of a message's values to `words`, where no helper can take them all."""
        stores = []
        for at, value in enumerate(message_values(op.message), first):
            bits = self.read(value)
            if value.type.is_float:
                bits = self.dialect.call("bits_as", value.type.unsigned, bits)
            stores.append(f"{words}[{at}] = {bits}; ")
        return f"{{ {''.join(stores)}}}"

    def _report(self, op: n.Check | n.Print) -> list[Expression | int]:
        """What the host needs to rebuild the message: the number of its site, and its values."""
        return [self._sites[id(op)], *map(self.read, message_values(op.message))]
