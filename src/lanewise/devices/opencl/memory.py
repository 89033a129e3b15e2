"""Gives OpenCL's buffers addresses, since the runtime slices arrays and tests for overlaps by arithmetic on those.

An address is the buffer's number in its high bits, and an offset in bytes in its low ones.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from lanewise.devices.base import Allocation
from lanewise.diagnostics.errors import TargetError

_OFFSET_BITS = 38
_GRAIN = 256
_MOST_KEPT = 1 << 30


@dataclass(eq=False)
class Block:
    """A buffer has its address for as long as this lives."""

    buffer: Any
    address: int


class Memory:
    """The buffers of one context.

    Those that lanewise has dropped are kept for reuse. That needs no waiting, since all work is on one queue.
    """

    def __init__(self, cl: Any, context: Any, device: Any) -> None:
        self._cl, self._context = cl, context
        self._largest = min(device.max_mem_alloc_size, 1 << _OFFSET_BITS)
        self._most_kept = min(_MOST_KEPT, device.global_mem_size // 8)
        self._lock = threading.Lock()
        self._blocks = weakref.WeakValueDictionary[int, Block]()
        self._foreign = weakref.WeakValueDictionary[int, Block]()
        self._count, self._free_numbers = 0, deque[int]()
        self._dropped = deque[Any]()
        """A finalizer may run at any moment, even under the lock, so all that it does is to add to this."""
        self._kept, self._kept_bytes = defaultdict[int, list[Any]](list), 0

    def allocate(self, size: int) -> Allocation:
        if size > self._largest:
            message = f"an array needs {size:,} bytes, and this device's buffers have at most {self._largest:,}"
            raise TargetError("out-of-memory", message)
        room = min(-(-max(size, 1) // _GRAIN) * _GRAIN, self._largest)
        with self._lock:
            self._collect()
            if self._kept.get(room):
                buffer = self._kept[room].pop()
                self._kept_bytes -= room
            else:
                buffer = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, room)
            block = self._numbered(buffer)
        weakref.finalize(block, self._dropped.append, buffer).atexit = False
        return Allocation(block.address, size, block)

    def _collect(self) -> None:
        while self._dropped:
            buffer = self._dropped.popleft()
            if (size := buffer.size) <= self._most_kept:
                if self._kept_bytes + size > self._most_kept:
                    self._kept, self._kept_bytes = defaultdict(list), 0
                self._kept[size].append(buffer)
                self._kept_bytes += size

    def collect(self) -> None:
        """Frees the dropped buffers that are not worth keeping."""
        with self._lock:
            self._collect()

    def adopt(self, buffer: Any) -> tuple[int, Block]:
        """The address of the user's buffer, and what keeps it valid. Parts of one buffer get addresses within it."""
        offset = 0
        if (whole := buffer.get_info(self._cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
            buffer, offset = whole, buffer.get_info(self._cl.mem_info.OFFSET)
        with self._lock:
            block = self._foreign[buffer.int_ptr] = self._foreign.get(buffer.int_ptr) or self._numbered(buffer)
        return block.address + offset, block

    def _numbered(self, buffer: Any) -> Block:
        if self._free_numbers:
            number = self._free_numbers.pop()
        else:
            number = self._count = self._count + 1
        block = self._blocks[number] = Block(buffer, number << _OFFSET_BITS)
        weakref.finalize(block, self._free_numbers.append, number).atexit = False
        return block

    def locate(self, address: int) -> tuple[Any, int]:
        """The buffer and the offset in it. An empty array may have no buffer."""
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        block = self._blocks.get(number)
        return block and block.buffer, offset
