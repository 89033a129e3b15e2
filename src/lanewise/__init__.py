"""GPU kernels written in Python, checked before they run, and fast on a CPU or a GPU."""

import builtins as _builtins
import importlib as _importlib
import typing as _typing

from lanewise import random as random
from lanewise import unsafe as unsafe
from lanewise.definitions.kernel import kernel as kernel
from lanewise.diagnostics.errors import ActorError as ActorError
from lanewise.diagnostics.errors import ArgumentError as ArgumentError
from lanewise.diagnostics.errors import CompileError as CompileError
from lanewise.diagnostics.errors import Error as Error
from lanewise.diagnostics.errors import KernelError as KernelError
from lanewise.diagnostics.errors import TargetError as TargetError
from lanewise.diagnostics.warning import CheckWarning as CheckWarning
from lanewise.language.definition import func as func
from lanewise.language.mail import ActorContext as ActorContext
from lanewise.language.names import *  # noqa: F403
from lanewise.language.sizes import batch as batch
from lanewise.language.sizes import cdiv as cdiv
from lanewise.language.sizes import size as size
from lanewise.language.sizes import sizes as sizes
from lanewise.language.sizes import some as some
from lanewise.language.spellings import All as All
from lanewise.language.spellings import Even as Even
from lanewise.language.spellings import GridPos as GridPos
from lanewise.language.spellings import HighHalf as HighHalf
from lanewise.language.spellings import LowHalf as LowHalf
from lanewise.language.spellings import Odd as Odd
from lanewise.language.struct import Struct as Struct
from lanewise.runtime.arrays import DeviceArray as DeviceArray
from lanewise.runtime.arrays import empty as empty
from lanewise.runtime.arrays import to_device as to_device
from lanewise.runtime.arrays import zeros as zeros
from lanewise.runtime.targets import stream as stream
from lanewise.runtime.targets import synchronize as synchronize
from lanewise.runtime.targets import target as target

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from lanewise.actors.definition import actor as actor
    from lanewise.actors.envelope import HEADER_DTYPE as HEADER_DTYPE
    from lanewise.actors.envelope import Envelope as Envelope
    from lanewise.actors.system import ActorSystem as ActorSystem
    from lanewise.definitions.check import check as check
    from lanewise.definitions.cuda import load_cuda as load_cuda
    from lanewise.definitions.parallel import parallel as parallel
    from lanewise.definitions.plans import plan as plan
    from lanewise.definitions.plans import tune as tune
    from lanewise.definitions.stencil import stencil as stencil
    from lanewise.language.annotated import Array as Array
    from lanewise.language.annotated import Mut as Mut
    from lanewise.language.annotated import Out as Out
    from lanewise.language.derivatives import grad as grad
    from lanewise.language.derivatives import jvp as jvp
    from lanewise.language.derivatives import value_and_grad as value_and_grad
    from lanewise.language.derivatives import vjp as vjp
    from lanewise.sequences.algorithm import algorithm as algorithm
    from lanewise.sequences.sequence import Sequence as Sequence
    from lanewise.sequences.steps import step as step

    # Only this way do mypy and pyright both accept a name such as `f32` as a type, a value and a function.
    def __getattr__(name: str) -> _typing.Any: ...
else:
    from lanewise.ir.types import (  # noqa: F401
        bf16,
        boolean,
        c64,
        c128,
        f8e4m3,
        f8e5m2,
        f16,
        f32,
        f64,
        i8,
        i16,
        i32,
        i64,
        u8,
        u16,
        u32,
        u64,
    )  # fmt: skip
    from lanewise.language.mail import Address  # noqa: F401
    from lanewise.language.sizes import Size  # noqa: F401
    from lanewise.language.spellings import Array, Const, Index, LaneMask, Mut, OnDevice, Out, Tile, Uniform, Warp  # noqa: F401

    # What a plain kernel does not need is imported when it is first named.
    _LAZY = {
        "actor": "actors.definition",
        "HEADER_DTYPE": "actors.envelope",
        "Envelope": "actors.envelope",
        "ActorSystem": "actors.system",
        "check": "definitions.check",
        "load_cuda": "definitions.cuda",
        "parallel": "definitions.parallel",
        "plan": "definitions.plans",
        "tune": "definitions.plans",
        **dict.fromkeys(("grad", "value_and_grad", "vjp", "jvp"), "language.derivatives"),
        "stencil": "definitions.stencil",
        "algorithm": "sequences.algorithm",
        "Sequence": "sequences.sequence",
        "step": "sequences.steps",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"lanewise.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY})

    __all__ = [name for name in __dir__() if name[0] != "_" and not isinstance(globals().get(name), type(_typing))]
    # `lw.min` and its like work only in compiled code, so `import *` must not put them over Python's own.
    __all__ = [name for name in __all__ if not hasattr(_builtins, name)] + ["random", "unsafe"]
