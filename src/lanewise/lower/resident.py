"""Turns an actor's handler into a persistent kernel: a loop that takes messages, with each use of `ctx` expanded.

Thread 0 serves each request, between two barriers, and passes the answer to its block through a shared array, the
*stage*. The kernel gains two arrays, `mem` and `own`, with their sizes, and loses the scalars of the message.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.analysis.uniformity import analyse
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.entries.inline import inline
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.packing import unpack
from lanewise.ir.rewrite import Replacement, clone, map_regions, rewrite
from lanewise.ir.types import Record, fields_of, i64, scalars_of
from lanewise.ir.values import Block, Buffer, Constant, Operand, Value, constant
from lanewise.ir.walk import walk
from lanewise.language.definition import Func
from lanewise.language.mail import type_id, words_of
from lanewise.library.mail import actor_end
from lanewise.library.mail import layout as at
from lanewise.logic.poly import Poly

MEM, OWN = "mail.mem", "mail.own"
"""No parameter can have these names."""
_ZERO = Constant(i64, 0)
ARGUMENTS = 4
"""How many arguments of a request come before its payload."""
_BLOCK_OR_THREAD_REQUESTS = at.REQUESTS[at.PENDING :]
"""The requests that either the whole block or single threads may make."""
_WORD = fields_of(i64)[0]


def mark_per_thread_requests(handler: Kernel) -> Kernel:
    """Marks the requests that only part of the block may reach. Each thread then gets an answer of its own."""
    while asked := [op for op in walk(handler.body) if _may_become_per_thread(op)]:
        facts = analyse(handler)
        per_thread = {op.results[0] for op in asked if isinstance(op, n.Service) and not facts.together(op, Block())}
        if not per_thread:
            break

        def mark(op: n.Op, per_thread: set[Value] = per_thread) -> Replacement | None:
            if isinstance(op, n.Service) and per_thread.intersection(op.results):
                return [replace(op, uniform=False)], op.results
            return None

        handler = replace(handler, body=rewrite(handler.body, mark))
    return handler


def _may_become_per_thread(op: n.Op) -> bool:
    return isinstance(op, n.Service) and op.uniform and op.op in _BLOCK_OR_THREAD_REQUESTS


def stage_words(handler: Kernel, message: Record) -> int:
    services = (op for op in walk(handler.body) if isinstance(op, n.Service))
    sent = (len(op.args) - (2 if op.op == "result" else ARGUMENTS) for op in services)
    return at.STAGED + max([words_of(message), *sent])


def word_buffer(name: str, span: Span) -> Buffer:
    return Buffer(name, "global", i64, (Poly.of(name),), True, span)


def standalone(function: Func, arrays: Sequence[str], scalars: Sequence[str]) -> Kernel:
    """A kernel of one thread that calls `function` with arrays of words, each of its own size, and whole numbers."""
    span, one = Span("<lanewise>", 1), Poly.of(1)
    sizes = {name: Value(i64, name) for name in arrays}
    buffers, values = tuple(word_buffer(name, span) for name in arrays), tuple(Value(i64, name) for name in scalars)
    empty = n.Region((), n.Return(span))
    kernel = Kernel(function.name, span, sizes, values, buffers, (1, 1, 1), (one, one, one), 32, empty)
    inline(function, [*buffers, *values], builder := Builder(span), kernel)
    return replace(kernel, body=n.Region(tuple(builder.ops), empty.exit))


def make_resident(handler: Kernel, message: Record) -> Kernel:
    return _ActorLoop(handler, message).build()


class _ActorLoop:
    def __init__(self, handler: Kernel, message: Record) -> None:
        self.handler, self.message, self.span = handler, message, handler.span
        self.mem, self.own = word_buffer(MEM, self.span), word_buffer(OWN, self.span)
        self.stage = Buffer("stage", "shared", i64, (Poly.of(stage_words(handler, message)),), True, self.span)
        self.state_scalars = len(handler.scalars) - len(scalars_of(message))
        self.kernel = replace(
            handler,
            sizes={**handler.sizes, MEM: Value(i64, "mem_words"), OWN: Value(i64, "own_words")},
            scalars=handler.scalars[: self.state_scalars],
            arrays=(*handler.arrays, self.mem, self.own),
        )

    def build(self) -> Kernel:
        span, messages = self.span, n.Label("messages")
        iteration = Builder(span)
        self.by_first_thread(iteration, "next")
        iteration.add(n.Barrier(span))
        found, *words = self.read(iteration, [at.ANSWER, *range(at.STAGED, at.STAGED + words_of(self.message))], "next")
        iteration.add_if(iteration.prim("eq", found, 0), exit=n.Break(span, messages))
        result = self.handle(iteration, unpack(iteration, self.message, words))
        iteration.add(n.Barrier(span))
        self.by_first_thread(iteration, "finish", result)

        body = Builder(span)
        self.check_mailbox(body)
        body.add(n.Barrier(span))
        self.by_first_thread(body, "begin")
        body.add(n.Loop(span, (), messages, (), (), n.Region(tuple(iteration.ops), n.Continue(span, messages))))
        body.add(n.Barrier(span))
        self.by_first_thread(body, "end")
        return replace(self.kernel, body=n.Region(tuple(body.ops), n.Return(span)))

    def check_mailbox(self, builder: Builder) -> None:
        """Checks the mailbox's type. With a check, a GPU's loops poll the failure flag, so the host can end them."""
        kind = builder.load(n.Place(self.own, (Constant(i64, at.MESSAGE_TYPE),), _WORD))
        fits = builder.prim("eq", kind, constant(i64, type_id(self.message)))
        builder.add(n.Check(self.span, Value(fits.type), "assertion", (fits,), ("has another actor's mailbox",)))

    def handle(self, builder: Builder, leaves: Sequence[Operand]) -> list[Operand]:
        """Runs the handler. Gives the arguments for `finish`: whether this thread has a result, and that result."""
        body = clone(self.handler.body, dict(zip(self.handler.scalars[self.state_scalars :], leaves, strict=True)))
        example = next((op.args for op in walk(body) if isinstance(op, n.Service) and op.op == "result"), (_ZERO,) * 2)
        label, results = n.Label("handler"), tuple(Value(i64, "result") for _ in example[1:])

        def leaving(region: n.Region) -> n.Region:
            ops, exit = [map_regions(op, leaving) for op in region.ops], region.exit
            if isinstance(exit, n.Return):
                values: tuple[Operand, ...] = (_ZERO,) * len(results)
                if ops and isinstance(last := ops[-1], n.Service) and last.op == "result":
                    values, ops = (Constant(i64, 1), *last.args[2:]), ops[:-1]
                exit = n.Leave(exit.span, label, values)
            return n.Region(tuple(ops), exit)

        builder.add(n.Scope(self.span, results, label, rewrite(leaving(body), self.expanded)))
        return [results[0] if len(results) > 1 else _ZERO, _ZERO, *example[:2], *results[1:]]

    def expanded(self, op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Service):
            return None
        builder, answer = Builder(op.span), list[Operand]()
        if op.op == "header":
            answer = self.read(builder, range(at.FIELD_WORDS), op.op)
        elif op.op == "processed":
            answer = [builder.prim("sub", *self.read(builder, [at.TAKEN_COUNT], op.op), 1)]
        elif op.uniform:
            builder.add(n.Barrier(op.span))
            self.by_first_thread(builder, op.op, op.args)
            builder.add(n.Barrier(op.span))
            answer = self.read(builder, answer_words(op), op.op)
        elif (request := at.REQUESTS.index(op.op)) < at.HLC_NOW:
            answer += inline(actor_end.observe, [self.mem, self.own, request], builder, self.kernel)
        else:
            stamp = op.args or (_ZERO, _ZERO)
            answer += inline(actor_end.share_clock, [self.own, request, *stamp], builder, self.kernel)
        return builder.ops, answer

    def by_first_thread(self, builder: Builder, request: str, args: Sequence[Operand] = ()) -> None:
        span, first = builder.span, Builder(builder.span)
        for position, word in enumerate(args[ARGUMENTS:], at.STAGED):
            first.add(n.Store(span, self.on_stage(position), word))
        # As Python's numbers, constants decide the library's branches while it is inlined.
        given = [arg.value if isinstance(arg, Constant) else arg for arg in (*args, *[_ZERO] * ARGUMENTS)[:ARGUMENTS]]
        head = (at.REQUESTS.index(request), words_of(self.message))
        inline(actor_end.perform, [self.mem, self.own, self.stage, *head, *given], first, self.kernel)
        builder.add_if(builder.prim("eq", builder.thread_rank(self.kernel.block), 0), first.ops)

    def on_stage(self, position: int) -> n.Place:
        return n.Place(self.stage, (Constant(i64, position),), _WORD)

    def read(self, builder: Builder, positions: Sequence[int], name: str) -> list[Operand]:
        loads = [n.Load(builder.span, Value(i64, name), self.on_stage(position)) for position in positions]
        builder.ops += loads
        return [load.result for load in loads]


def answer_words(op: n.Service) -> Sequence[int]:
    """Where on the stage the results of a request are."""
    if op.op in ("try_recv", "peek"):
        return [at.ANSWER, *range(at.STAGED, at.STAGED + len(op.results) - 1)]
    return range(at.ANSWER, at.ANSWER + len(op.results))
