"""What a kernel must ask of its card: more shared memory than the default, or room for all its blocks at once."""

from __future__ import annotations

import ctypes
import math
import struct
from typing import TYPE_CHECKING, Any

from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.context import Context
from lanewise.diagnostics.errors import TargetError
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import u64

if TYPE_CHECKING:
    from lanewise.devices.cuda.program import CudaBinary


def allow_shared_memory(context: Context, function: Any, compiled: CudaBinary) -> None:
    """The context must be current."""
    if compiled.shared_bytes > (most := context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
        needs = f"a block of `{compiled.entry}` needs {compiled.shared_bytes:,} bytes of shared memory"
        raise TargetError("unsupported-device", f"{needs}, and on {context.name} it has {most:,}: use smaller tiles")
    limit = context.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call(context.api.cuFuncSetAttribute, function, limit, compiled.shared_bytes)


class CooperativeLaunch:
    def __init__(self, context: Context, function: Any, compiled: CudaBinary, arguments: ctypes.Array[Any]) -> None:
        """`arguments` is the buffer that each launch packs. The context must be current."""
        if not context.attribute("COOPERATIVE_LAUNCH"):
            raise TargetError("unsupported-device", f"{context.name} has no cooperative launch, so no grid barrier")
        occupancy = context.api.cuOccupancyMaxActiveBlocksPerMultiprocessor
        each = call(occupancy, function, math.prod(compiled.block), compiled.shared_bytes)
        self._most_blocks = each * context.attribute("MULTIPROCESSOR_COUNT")
        self._card, self._entry = context.name, compiled.entry
        codes = [(each.type or u64).struct_code for each in compiled.parameters]
        starts = [struct.calcsize(f"@{''.join(codes[:at])}0{code}") for at, code in enumerate(codes)]
        self._table = (ctypes.c_size_t * len(codes))(*(ctypes.addressof(arguments) + start for start in starts))
        self.pointers = ctypes.addressof(self._table) if codes else 0
        """A cooperative launch takes the address of each argument."""

    def require_room(self, grid: Dim3) -> None:
        if (blocks := math.prod(grid)) > self._most_blocks:
            problem = f"`{self._entry}` has a grid barrier, so its {blocks:,} blocks must run at once"
            help = "launch fewer blocks, and let each loop over its share"
            raise TargetError("unsupported-device", f"{problem}, but {self._card} holds {self._most_blocks:,}: {help}")
