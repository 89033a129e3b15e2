"""What the emitters of loops need from the emitter of regions, `regions.ControlFlow`, which calls them in turn."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from lanewise.codegen.llvm.control.join_points import JoinPoint
from lanewise.codegen.llvm.control.operations import Operations
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.emit.wide_masks import WideMaskWriter
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import WarpState, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget


class RegionEmitter(Protocol):
    driver: Driver
    warp: WarpState
    structure: KernelStructure
    out: WideMaskWriter
    operations: Operations
    open: list[JoinPoint]

    def region(self, region: n.Region) -> None: ...
    def sequence(self, ops: Sequence[n.Op], exit: n.Exit) -> None: ...
    def open_join(self, owner: n.Op, key: ExitTarget, persistent: bool) -> JoinPoint: ...
    def leave(self, key: ExitTarget, values: Sequence[WarpValue]) -> None: ...
    def close(self) -> None: ...
    def idle(self) -> str: ...
    def cut(self) -> AbstractContextManager[None]: ...
    def is_worth_versioning(self, ops: Sequence[n.Op]) -> bool: ...
    def may_copy(self, ops: int) -> bool: ...
    def without_versioning(self) -> AbstractContextManager[None]: ...
