"""Prints an actor system as one CUDA kernel for a cooperative launch, in which block `k` runs actor `k`.

The launch's blocks have one axis and as many threads as the widest actor. In a narrower actor the spare threads
return at once, so its barriers must say how many threads they wait for. Every actor computes its own coordinates from
the flat thread index.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from lanewise.codegen.cxx.control import indented
from lanewise.codegen.cxx.dialects.cuda import CUDA
from lanewise.codegen.cxx.expressions import Expression, binary
from lanewise.codegen.cxx.names import identifier
from lanewise.codegen.cxx.parameters import parameters_of
from lanewise.codegen.cxx.shared import padded_bytes
from lanewise.codegen.cxx.source import function_definition, source_file, with_arguments
from lanewise.codegen.cxx.statements import StatementPrinter
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import reporting_ops
from lanewise.ir.values import constant
from lanewise.ir.walk import buffers_in
from lanewise.lower.resident import MEM

ENTRY = "actor_system"
_DIALECT = replace(
    CUDA,
    functions={**CUDA.functions, "barrier": "lw_barrier<{threads}>", "barrier_count": "lw_barrier_count<{threads}>"},
    helper_files=(*CUDA.helper_files, "mail.cuh"),
)
_RANK, _ACTOR = _DIALECT.coordinate("thread_idx", 0), _DIALECT.coordinate("block_idx", 0)


class _ActorPrinter(StatementPrinter):
    def __init__(self, kernel: Kernel, widest: int, first_site: int) -> None:
        super().__init__(kernel, _DIALECT, first_site)
        self._block, self._threads = kernel.block, kernel.block_threads
        self._is_narrow = self._threads < widest

    def lines(self, op: n.Leaf | n.Collective) -> list[str]:
        call = self.dialect.call
        match op:
            case n.Coordinate() if self.inlining.uses[op.result]:
                return self._define(op.result, self._coordinate(op))
            case n.Atomic(op="store") if op.place.buffer.name == MEM:
                return [f"{call('mail_store', None, f'&{self.memory.element(op.place)}', self.read(op.args[0]))};"]
            case n.Atomic(op="load") if op.place.buffer.name == MEM:
                return self._define(op.result, call("mail_load", None, f"&{self.memory.element(op.place)}"))
            case n.Service(op="now", results=(result,)):
                return self._define(result, call("mail_now", None))
            case n.Service(op="wait", results=(result,), args=(_, _, token, _, _)):
                return self._define(result, call("mail_wait", None, self.read(token)))
            case n.Service(op="wake"):
                return []
            case n.Barrier(vote=None) if self._is_narrow:
                return [f"{call('barrier', None, threads=self._threads)};"]
            case n.Barrier(results=(result,)) if self._is_narrow:
                votes = call("barrier_count", None, self.read(op.predicate), threads=self._threads)
                least = Expression(str(self._threads if op.vote == "and" else 1))
                return self._define(result, votes if op.vote == "count" else binary(votes, ">=", least))
        return super().lines(op)

    def _coordinate(self, op: n.Coordinate) -> Expression:
        scalar, inner = op.result.type, math.prod(self._block[: op.axis])
        if op.kind != "thread_idx" or self._block[op.axis] == 1:
            return self.read(constant(scalar, int(op.kind == "grid_dim")))
        index = _RANK if inner == 1 else binary(_RANK, "/", Expression(str(inner)))
        if inner * self._block[op.axis] < self._threads:
            index = binary(index, "%", Expression(str(self._block[op.axis])))
        return self.dialect.cast(scalar, index)


def distinct_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Each kernel once, since actors with the same kernel share its code. Sites are numbered in this order."""
    return list({id(kernel): kernel for kernel in kernels}.values())


def shared_bytes(kernels: Sequence[Kernel]) -> int:
    """An upper bound on a block's shared memory, which holds the shared arrays of all the kernels."""
    unique = distinct_kernels(kernels)
    shared = [buffer for kernel in unique for buffer in buffers_in(kernel.body) if buffer.space == "shared"]
    words_for_votes = len(unique)
    return 8 * words_for_votes + sum(map(padded_bytes, shared))


def system_source(kernels: Sequence[Kernel]) -> str:
    """The source for these resident kernels, one for each actor, which have been lowered for a GPU.

    The entry takes an array in which each actor sets a flag when it has finished, and then each actor's own parameters.
    """
    widest, unique = max(kernel.block_threads for kernel in kernels), distinct_kernels(kernels)
    namespaces = {id(kernel): identifier(f"actor{k}_{kernel.name}") for k, kernel in enumerate(unique)}
    first_sites = accumulate((len(reporting_ops(kernel)) for kernel in unique), initial=0)
    uses = Counter(map(id, kernels))
    parts = [
        _actor(each, namespaces[id(each)], widest, first, is_shared=uses[id(each)] > 1)
        for each, first in zip(unique, first_sites, strict=False)
    ]
    declared, cases = ["long long* left"], []
    for number, kernel in enumerate(kernels):
        passed = []
        for position, parameter in enumerate(parameters_of(kernel)):
            name = f"a{number}_{position}"
            declared.append(f"{'void*' if parameter.type is None else CUDA.types[parameter.type]} {name}")
            passed.append(f"lw_pointer{{{name}}}" if parameter.type is None else name)
        cases += [f"case {number}:", f"    if ({_RANK} >= {kernel.block_threads}) return;"]
        run = with_arguments(f"{namespaces[id(kernel)]}::run", passed, "    ")
        cases += [*f"{run};".split("\n"), "    break;"]
    body = [f"switch ({_ACTOR}) {{", *indented(cases), "}"]
    body.append(f"if ({_RANK} == 0) lw_mail_store(left + {_ACTOR}, 1);")
    head = [CUDA.entry_qualifiers.format(threads=widest), f"{with_arguments(ENTRY, declared)} {{"]
    remark = f"Launch cooperatively, with a block of {widest} threads for each actor."
    return source_file(_DIALECT, kernels[0].warp_size, remark, [*parts, "\n".join([*head, *indented(body), "}"])])


def _actor(kernel: Kernel, namespace: str, widest: int, first_site: int, *, is_shared: bool) -> str:
    statements = _ActorPrinter(kernel, widest, first_site)
    head = f"static __device__ {'__attribute__((noinline)) ' * is_shared}void run"
    function = function_definition(statements, head, parameters_of(kernel), (widest, 1, 1))
    return "\n\n".join([f"namespace {namespace} {{", *statements.memory.structs(), function, "}"])
