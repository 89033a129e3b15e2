"""Updates the rows of a large array with plain vector loads and stores under a lock, in place of locked instructions.

A locked instruction updates 16 bytes at most, and a private copy of a large table costs more than it saves. So each
page of memory hashes to one of the pool's locks (`devices/cpu/locks.ll`). A worker locks the pages of an update, and
keeps them until it moves to others, ends its block or calls the host. Most updates then cost one comparison more than
plain ones.

That is atomic only while every update of the array takes the locks. So the host offers them only for memory that no
other process can reach, and the pool only while no other launch is running. When one starts, it revokes the locks and
waits until all are free. A worker revokes them too, if an update is not contiguous, or if the array is updated so often
that private copies would be faster. The rest of the launch then runs as `atomics.py` describes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.emit.writer import I64, PTR, Reg, Variable, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs
from lanewise.codegen.llvm.memory.privatize_atomics import NEVER, copies_fit, element_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer

_HOLD_WORDS, _PAGE = 4, 4096
_UPDATES_FOR_COPIES = 16
"""Once the workers have updated each element this often, private copies are likely to repay their cost."""
_SHORT_ROW_COST = 8


class StripedLocks:
    def __init__(self, addresses: Addresses, driver: Driver) -> None:
        self.addresses, self.warp, self.out, self.schedule = addresses, addresses.warp, addresses.out, driver.schedule
        out, self.arrays = self.out, self.schedule.locked
        self.holds = out.allocate(8 * _HOLD_WORDS * len(self.arrays), persistent=False)
        with out.writing_to(out.prologue):
            self.allowed = out.temporary(self.warp.argument(abi.LOCKED))
            """A bit for each array that this worker still updates under locks."""
            self.budgets = {array: out.temporary(self._budget(array)) for array in self.arrays}
            """How many more elements of each it updates before it revokes the locks."""
            for array in self.arrays:
                out.put(self._word(array, 0), literal(I64, 0))
                out.put(self._word(array, 1), literal(I64, 0))
        for lines in (out.block_exit, out.exit):
            with out.writing_to(lines):
                self.release()
        driver.before_attending = self.release

    def _budget(self, array: Buffer) -> Reg:
        out, count, workers = self.out, element_count(self.addresses, array), self.warp.argument(abi.WORKERS)
        is_limited = out.binary("and", copies_fit(self.addresses, array), out.binary("icmp ugt", workers, 1))
        return out.select(is_limited, out.binary("udiv", out.binary("mul", count, _UPDATES_FOR_COPIES), workers), NEVER)

    def is_half_spent(self, array: Buffer) -> Reg:
        """Emits a test that the worker has come near its budget, which another worker may have reached first."""
        out, budget = self.out, self._budget(array)
        return out.binary("icmp slt", out.get(self.budgets[array]), out.binary("lshr", budget, 1))

    def _word(self, array: Buffer, word: int) -> Variable:
        """A word of the array's `%Hold`."""
        return Variable(I64, self.out.gep(self.holds, _HOLD_WORDS * self.arrays.index(array) + word, "i64"), "align 8")

    def release(self) -> None:
        callee = self.warp.argument(abi.UNLOCK, PTR)
        self.out.emit("call void", callee.untyped, "(", self.holds, f", i64 {len(self.arrays)}) nounwind")

    def _relock(self, array: Buffer, start: Reg, size: Reg) -> Reg:
        callee, hold = self.warp.argument(abi.RELOCK, PTR), self._word(array, 0).address
        answer = self.out.call_address(I64, callee, self.holds, f"i64 {len(self.arrays)}", hold, start, size)
        return self.out.binary("icmp ne", answer, 0)

    @contextmanager
    def update_or_else(
        self, op: n.Atomic, update: Callable[[Runs, int], None], finish: Callable[[Reg], None]
    ) -> Iterator[None]:
        """Emits `update` for each run of lanes, under the locks. The `with` body emits what is done without them.

        If the locks are revoked between two runs, `finish` emits the updates from a given lane on.
        """
        out, array, size = self.out, op.place.buffer, op.place.field.type.size
        done, revoked, halfway = out.fresh("updated_under_lock"), out.fresh("revoked"), out.fresh("revoked_halfway")
        is_allowed = out.binary("icmp ne", out.binary("and", out.get(self.allowed), 1 << self.arrays.index(array)), 0)
        with out.when(is_allowed):
            found = self.addresses.of(op.place)
            if isinstance(found, Runs) and found.row_length(size):
                lane, lanes = out.variable(I64), min(found.run, (self.warp.mask.may & self.warp.all_lanes).bit_count())
                for number, start in enumerate(found.starts):
                    out.put(lane, literal(I64, number * found.run))
                    self._lock(array, start, lanes, halfway if number else revoked)
                    update(found, number)
                if not self.schedule.keeps_locks:
                    self.release()
                out.jump(done)
                if found.starts[1:]:
                    out.start(halfway)
                    out.put(self.allowed, literal(I64, 0))
                    finish(out.get(lane))
                    out.jump(done)
            else:
                self._relock(array, literal(I64, 0), literal(I64, 0))
                out.jump(revoked)
            out.start(revoked)
            out.put(self.allowed, literal(I64, 0))
        yield
        out.fall_into(done)

    def _lock(self, array: Buffer, address: Reg, lanes: int, revoked: str) -> None:
        """Makes sure that the worker holds the pages of a warp's elements at `address`, or jumps to `revoked`."""
        out, budget = self.out, self.budgets[array]
        # A worker that is alone keeps one lock for the whole array, as if that were a page.
        is_alone = out.binary("icmp eq", self.warp.argument(abi.WORKERS), 1)
        start = out.select(is_alone, (self.arrays.index(array) + 1) * _PAGE, out.cast("ptrtoint", address, "i64"))
        # Each short row needs a lock of its own, which another core has probably had last.
        cost = self.warp.width * (_SHORT_ROW_COST if 2 * lanes <= self.warp.width else 1)
        out.put(budget, left := out.binary("sub", out.get(budget), cost))
        low, starts = (out.get(self._word(array, word)) for word in (0, 1))
        with out.when(out.binary("icmp uge", out.binary("sub", start, low), starts), likely=False):
            wanted = out.select(out.binary("icmp slt", left, 0), 0, literal(I64, array.element.size * self.warp.width))
            out.jump_unless(self._relock(array, start, wanted), revoked, likely=True)
