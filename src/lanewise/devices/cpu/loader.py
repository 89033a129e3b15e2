"""Links object code into this process, and unmaps it again."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.codegen.llvm.machine import LLVM_LOCK
from lanewise.diagnostics.errors import TargetError

MOST_LIBRARIES = 24_000
"""Each library takes two memory maps or more, of Linux's 65,530. LLVM aborts the process when it gets none."""
_live: weakref.WeakSet[Library] = weakref.WeakSet()
_names = itertools.count()
_unused: list[Any] = []
"""Dropped libraries, which the next link frees. The collector may run in any thread, even during a fork, where it is
not safe to call LLVM.
"""


class Library:
    """Linked object code, which is freed with this object unless `permanent`. It may call libc and Python's C API."""

    def __init__(self, code: bytes, exports: Iterable[str], *, permanent: bool = False) -> None:
        if len(_live) >= MOST_LIBRARIES:
            gc.collect()
        if len(_live) >= MOST_LIBRARIES:
            help = "drop the definitions that are no longer used, and pass numbers that vary as arguments"
            raise TargetError("out-of-memory", f"this process holds {len(_live):,} compiled kernels\nhelp: {help}")
        _live.add(self)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        exports = tuple(exports)
        for name in exports:
            builder.export_symbol(name)
        with LLVM_LOCK:
            while _unused:
                _unused.pop().close()
            linked = builder.link(_linker(), f"lanewise{next(_names)}")
        self.addresses: dict[str, int] = {name: linked[name] for name in exports}
        if permanent:
            linked.detach()
        else:
            weakref.finalize(self, _unused.append, linked).atexit = False


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink maps a library in one piece. The other linker aborts if code and constants land over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)
