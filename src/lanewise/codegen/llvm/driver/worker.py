"""The CPU driver: the function that each worker thread runs, with one warp's code in its innermost loop.

The grid is cut into a part for each worker. A worker claims chunks of consecutive blocks from its own part, and then
steals from the others. So successive launches leave each part of an array in one core's cache. Blocks that may wait for
earlier ones are all one part, and start in order.

A block stays on one worker, so its shared memory is ordinary memory and needs no atomics. The worker runs the block's
warps one after another. `worker.ll` and `rounds.ll` hold these loops, and `Driver.function` fills them in.

Warps are stackless coroutines. At a barrier, a warp saves its resume point and live values in its frame, and the next
warp runs. One visit to every warp of the block is a round. A warp also yields, every so often, in a loop that may be
waiting for another warp or block, which would otherwise never get to run. A barrier opens after a round in which no
warp yielded, because every warp has then either reached it or ended. If the whole block reaches every barrier by
the same path, `warp_loops.py` replaces this machinery with plain loops.

Normally a block ends before the next one starts. Two other orders make several passes over the chunk, so that memory is
read more sequentially:

- Interleaved, for grid-stride loops. Each block of the chunk has its own memory, warps yield every few iterations, and
  each pass gives every block one round.
- Warp-major, for 2D and 3D blocks whose warps are independent. Pass `w` runs warp `w` of every block, which follows the
  rows of the array.

A kernel that splits its global index into rows runs a whole chunk as one loop over them (`control/row_loop.py`).

Native code cannot be interrupted from Python. So a worker spends fuel in proportion to its work, at the end of each
block and in long loops, and calls the host's `attend` when the fuel runs out. That is how it learns of Ctrl-C, or of
another worker's failed check.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.driver.warp_loops import ENDED, WarpLoops
from lanewise.codegen.llvm.emit.spills import spill_across_segments
from lanewise.codegen.llvm.emit.writer import BIT, I32, I64, PTR, YES, Line, Reg, element_of, literal, literals, text_of
from lanewise.codegen.llvm.schedule.orders import iterations_in_a_turn, reads_a_flag
from lanewise.codegen.llvm.schedule.record import CpuSchedule, Order, Suspension
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.kernel import MAX_GRID

_MAX_STACK_SCRATCH = 96 * 1024
_FUEL = 1 << 20
"""The number of operations between two calls of the host's `attend`."""
_POLLS_BEFORE_YIELDING = 64
MAX_INTERLEAVED_THREADS = 1 << 16
_MAX_INTERLEAVED_BYTES = 1 << 18
_WARP_MAJOR_CHUNK = 256
_CHUNKS_FOR_A_WORKER = 4
"""A chunk is the remaining blocks of a part divided by this number (guided self-scheduling).

Long chunks keep neighbouring blocks in one cache, and the short last ones let the workers finish together.
"""
TOUCHES_NO_DATA = " memory(inaccessiblemem: readwrite)"
BLOCK_NUMBER = Reg(I64, "%block")
CHUNK_START, CHUNK_END = Reg(I64, "%first"), Reg(I64, "%end")
BLOCK_INDEX = tuple(Reg(I64, f"%block_{axis}") for axis in "xyz")


class Driver:
    def __init__(self, warp: WarpState, schedule: CpuSchedule, structure: KernelStructure) -> None:
        self.warp, self.out, self.schedule, self.structure = warp, warp.out, schedule, structure
        self.is_fissioned = schedule.suspension is Suspension.FISSION
        out = self.out
        self.warp_count = -(-warp.kernel.block_threads // warp.width)
        self.grid = [warp.argument(abi.GRID + axis, within=range(1, MAX_GRID[axis] + 1)) for axis in range(3)]
        self.fuel = out.variable(I64)
        self.resumes: dict[int, str] = {0: "start"}
        has_state = self.structure.returns_early if self.is_fissioned else self.structure.suspends
        self.state = out.variable(I32, persistent=True) if has_state else None
        """The warp's resume point: 0 at the start, positive after a barrier, negative after a yield, or `ENDED`."""
        self.suspended, self.yielded = out.variable(BIT), out.variable(BIT)
        """Whether any warp was suspended in this round, and whether any yielded."""
        self.until_yield = out.variable(I32)
        self.votes, self.outcome = out.variable(I32), out.variable(I32)
        """The vote count of the barrier that warps are arriving at, and the final count of the one they are leaving."""
        self.unfinished = out.variable(BIT)
        """Whether any of the interleaved blocks has yielded in this pass, and so needs another."""
        self.interleaved = 1
        """The maximum number of blocks that a worker interleaves. `function` sets it."""
        self.thread_in_lane: Callable[[Reg], tuple[Reg, Reg]] | None = None
        """In a loop over rows, emits the numbers of the block and the thread that a lane works for."""
        self.serial_lane: Reg | None = None
        """In a loop that runs one thread at a time, the lane that the emitter takes for lane 0."""
        self.warp_loops = WarpLoops(out, schedule.active_warps, self.state) if self.is_fissioned else None
        self.before_attending: Callable[[], None] = lambda: None
        """Emits what a worker must do before it calls the host, which may keep it waiting."""
        self._on_resume = ""
        self._mask_partial_warp()

    def _mask_partial_warp(self) -> None:
        """Deactivates the lanes past the end of a block whose size is not a multiple of the warp size."""
        warp, out = self.warp, self.out
        whole, left_over = divmod(warp.kernel.block_threads, warp.width)
        if left_over and not whole:
            warp.mask = warp.known((1 << left_over) - 1)
        elif left_over:
            is_whole = out.binary("icmp ult", out.warp_number, whole)
            last = literals("i1", [lane < left_over for lane in range(warp.width)])
            warp.mask = Vector(out.select(is_whole, warp.full.reg, last), is_whole, must=(1 << left_over) - 1)

    def block_number(self) -> Reg:
        """The running block's number in the grid, with x first, whatever the order in which blocks are run."""
        if not self.schedule.fastest_axis:
            return BLOCK_NUMBER
        number = BLOCK_INDEX[2]
        for axis in (1, 0):
            number = self.out.binary("add", self.out.binary("mul", number, self.grid[axis]), BLOCK_INDEX[axis])
        return number

    def end_warp(self, label: str) -> None:
        if self.warp_loops:
            self.warp_loops.end_interval(label)
            return
        self.out.start(label, resumable=self.structure.suspends)
        if self.state:
            self.out.put(self.state, literal(I32, ENDED))
        self.out.jump("next_warp")

    def spend_fuel(self, work: Reg | int) -> None:
        out = self.out
        left = out.binary("sub", out.get(self.fuel), work)
        out.put(self.fuel, left)
        with out.when(out.binary("icmp slt", left, 0), likely=False):
            out.put(self.fuel, literal(I64, _FUEL))
            self.attend(literal(I64, abi.NO_SLEEP))

    def drain_fuel(self) -> None:
        """Empties the fuel after a failed check, so that the launch ends the next time that fuel is spent."""
        self.out.put(self.fuel, literal(I64, 0))

    def attend(self, nanoseconds: Reg) -> None:
        """Calls the host, which may sleep for `nanoseconds`, and leaves the kernel if the launch has been stopped."""
        self.before_attending()
        callee, args = self.warp.argument(abi.ATTEND, PTR), ("ptr %arguments", "i64 %worker", nanoseconds)
        # The callback touches none of the kernel's data, so LLVM may keep loaded values in registers across it.
        self.stop_if(self.out.call_address(I64, callee, *args, suffix=TOUCHES_NO_DATA))

    def stop_if(self, stop: Reg) -> None:
        self.out.jump_unless(self.out.binary("icmp eq", stop, 0), "finish", likely=True)

    def barrier(self, op: n.Barrier, cut: Callable[[], AbstractContextManager[None]]) -> None:
        """With loop fission, `cut` ends the interval."""
        warp, out = self.warp, self.out
        if op.vote:
            truth = warp.truth(op.predicate)
            bits = out.bits(warp.both(warp.mask, warp.negated(truth) if op.vote == "and" else truth).reg)
            count = out.resize(out.popcount(bits), "i32")
            out.put(self.votes, out.binary("add", out.get(self.votes), count))
        if not self.is_fissioned:
            self._suspend(len(self.resumes))
        else:
            with cut():
                if op.vote:
                    out.put(self.outcome, out.get(self.votes))
                    out.put(self.votes, literal(I32, 0))
        for result in op.results:
            count = out.get(self.outcome)
            if op.vote != "count":
                count = out.binary("icmp eq" if op.vote == "and" else "icmp ne", count, 0)
            warp.values[result] = UniformValue(out.resize(count, element_of(result.type)))

    def yield_while_polling(self) -> None:
        """In a loop that may be waiting, lets the other warps and other OS threads run every so many iterations."""
        with self._yield_when_due():
            self.out.put(self.until_yield, literal(I32, _POLLS_BEFORE_YIELDING))
            self.attend(literal(I64, 0))

    def yield_periodically(self) -> None:
        """In a grid-stride loop, lets the warps of the other interleaved blocks run every few iterations."""
        self._on_resume = f"  store i32 {iterations_in_a_turn(self.warp.kernel)}, {self.until_yield.address}"
        with self._yield_when_due():
            pass

    @contextmanager
    def _yield_when_due(self) -> Iterator[None]:
        """Counts down `until_yield`. When it reaches zero, runs the `with` body and yields."""
        out = self.out
        left, go_on = out.binary("sub", out.get(self.until_yield), 1), out.fresh("go_on")
        out.put(self.until_yield, left)
        out.jump_unless(out.binary("icmp sle", left, 0), go_on, likely=False)
        yield
        out.put(self.yielded, YES)
        self._suspend(-len(self.resumes))
        out.jump(go_on)
        out.start(go_on, resumable=True)

    def _suspend(self, state: int) -> None:
        """Records the resume point `state`, passes control to the next warp, and starts the code that resumes here."""
        out = self.out
        self.resumes[state] = out.fresh("resume")
        assert self.state
        out.put(self.state, literal(I32, state))
        out.put(self.suspended, YES)
        out.jump("next_warp")
        out.start(self.resumes[state], resumable=True)

    def function(self) -> str:
        """Returns the text of the whole LLVM module. Call it after the warp's code has been emitted."""
        out = self.out
        segments = spill_across_segments(out)
        stride = -(-out.frame_size // abi.CACHE_LINE) * abi.CACHE_LINE
        if not self.structure.suspends:
            size, stride = out.shared_size + stride, 0
        else:
            # An odd number of cache lines keeps the warps' frames from mapping to the same cache sets.
            stride |= abi.CACHE_LINE
            size = out.shared_size + stride * self.warp_count
        block_bytes = 0
        if self.schedule.order is Order.INTERLEAVED:
            block_bytes = size | abi.CACHE_LINE
            by_threads = MAX_INTERLEAVED_THREADS // self.warp.kernel.block_threads
            self.interleaved = max(min(by_threads, _MAX_INTERLEAVED_BYTES // block_bytes), 1)
            size = block_bytes * self.interleaved
        on_stack = size <= _MAX_STACK_SCRATCH
        frames, frames_apart = f"ptr %block_memory, i64 {out.shared_size}", ""
        if on_stack and self.is_fissioned:
            # With frames and shared memory in separate allocations, LLVM can promote one to registers without the
            # other.
            frames, frames_apart = "ptr %apart, i64 0", f"  %apart = alloca [{size - out.shared_size} x i8], align 64"
            size = out.shared_size
        if not on_stack:
            out.declarations |= {"declare noalias ptr @aligned_alloc(i64, i64)", "declare void @free(ptr)"}
        warp_major = self.schedule.order is Order.WARP_MAJOR
        block = text_of(self.warp_loops.block(segments, stride)) if self.warp_loops else self._rounds(segments, stride)
        scratch = f"alloca [{size} x i8], align 64" if on_stack else f"call ptr @aligned_alloc(i64 64, i64 {size})"
        axes = sorted(range(3), key=lambda axis: axis != self.schedule.fastest_axis)
        text = _template("worker.ll").format(
            index=[BLOCK_INDEX[axis].name for axis in axes],
            grid=[self.grid[axis].name for axis in axes],
            abi=abi,
            scratch=scratch,
            release="" if on_stack else "call void @free(ptr %scratch)",
            entry=text_of(out.entry),
            prologue=text_of(out.prologue),
            block_entry=text_of(out.block_entry),
            block=block,
            block_exit=text_of(out.block_exit),
            exit=text_of(out.exit),
            d=self,
            fuel=_FUEL,
            polls=_POLLS_BEFORE_YIELDING,
            work=min(self.structure.work, len(self.structure.ops) + 1) * (1 if warp_major else self.warp_count),
            frames=frames,
            frames_apart=frames_apart,
            block_bytes=block_bytes,
            max_chunk=self.interleaved if block_bytes else _WARP_MAJOR_CHUNK if warp_major else -1,
            chunks=_CHUNKS_FOR_A_WORKER,
            divisible=0 if block_bytes or self.structure.polling else "%part_size",
            any_order="false" if self.structure.polling or any(map(reads_a_flag, self.structure.ops)) else "true",
            resumes="true" if block_bytes else "false",
            passes=self.warp_count if warp_major else 0,
            no_unroll=[out.loop_hint() for _ in range(2)],
        )
        metadata = (f"!{number} = {node}" for number, node in enumerate(out.metadata))
        return "\n".join([text, *sorted(out.declarations), *metadata]) + "\n"

    def _rounds(self, segments: list[list[Line]], stride: int) -> str:
        """The code for a whole block whose warps are coroutines, or are never suspended."""
        order = self.schedule.order
        return _template("rounds.ll").format(
            d=self,
            stride=stride,
            begin_block=self._begin_block(stride),
            first_warp="%pass" if order is Order.WARP_MAJOR else 0,
            last_warp=0 if order in (Order.WARP_MAJOR, Order.BY_ROWS) else self.warp_count,
            on_resume=self._on_resume,
            dispatch=self._dispatch(),
            body=text_of(line for segment in segments for line in segment),
            after_yield="leave_block" if order is Order.INTERLEAVED else "go_on",
            no_unroll=self.out.loop_hint(),
            no_unroll_warps=self.out.loop_hint(),
        )

    def _begin_block(self, stride: int) -> str:
        """The code that sets every warp's resume point to the start."""
        if not self.state:
            return ""
        return "\n".join(
            f"  %state{warp} = getelementptr i8, ptr %frames, i64 {warp * stride}\n"
            f"  store i32 0, ptr %state{warp}, {self.state.suffix}"
            for warp in range(self.warp_count)
        )

    def _dispatch(self) -> str:
        """The code that jumps to a warp's resume point, or skips the warp if it has ended or its barrier is closed."""
        if not self.state:
            return "  br label %start"
        cases = " ".join(f"i32 {state}, label %{label}" for state, label in self.resumes.items())
        return (
            f"  %state = load i32, ptr %frame, {self.state.suffix}\n"
            "  %at_barrier = icmp sgt i32 %state, 0\n"
            "  %held = and i1 %at_barrier, %closed\n"
            "  br i1 %held, label %next_warp, label %dispatch\n"
            "dispatch:\n"
            f"  switch i32 %state, label %next_warp [{cases}]"
        )


def _template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
