"""The interfaces that a target's device implements: compiling, loading, launching, memory and actors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.diagnostics.errors import TargetError
from lanewise.ir.kernel import Dim3, Kernel
from lanewise.ir.types import Record

if TYPE_CHECKING:
    from lanewise.devices.registry import Target


class ArrayArgument(NamedTuple):
    """An array in the target's own memory."""

    address: int
    """The address of the element whose indices are all 0."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In units of the element's alignment."""
    owner: Any
    """Keeps the memory alive. On the host, it is a NumPy array of exactly these elements.

    On a GPU, it may have an attribute `home`: the stream on which its allocator will free the memory.
    """

    @staticmethod
    def of_words(words: NDArray[np.int64]) -> ArrayArgument:
        """A dense, one-dimensional array on the host."""
        return ArrayArgument(words.ctypes.data, words.shape, (1,), words)


class Launch(NamedTuple):
    """Arguments that have been checked, in the order of `Kernel.sizes`, `.scalars` and `.arrays`."""

    grid: Dim3
    """No extent is 0."""
    sizes: tuple[int, ...]
    scalars: tuple[int | float, ...]
    """Each is exactly representable in its type."""
    arrays: tuple[ArrayArgument, ...]
    stream: int = 0


class NativeLaunch(NamedTuple):
    """A launch that native code can repeat with other arguments. It keeps the program alive."""

    block: bytes
    """The arguments, as 64-bit words. Each launch needs a copy of its own."""
    scalar_words: tuple[int, ...]
    array_words: tuple[int, ...]
    """For each array, the index in `block` of its address."""
    run: int
    """The address of `i64 run(ptr block)`, which is called with the GIL held, and returns 0 on success."""
    finish: Callable[[int], None]
    """Called with the block's address if `run` returns anything else and sets no exception. It raises the failure.

    If it returns, nothing was launched, and `run` is tried again. If that is in vain too, Python makes the whole call.
    """
    private_arrays: tuple[int, ...] = ()
    """The positions of the arrays whose memory NumPy must have allocated."""
    computed: tuple[tuple[int, int], ...] = ()
    """Where the launch's sizes are `Traced`, each word that depends on them, as its index and its number."""
    stream_word: int | None = None


class Program(ABC):
    """A loaded kernel. Its code is freed with it. Any number of Python threads may launch it at once."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Runs the kernel, or on a GPU enqueues it. Raises `KernelError` for this launch or an earlier one."""

    def launch_with(self, launch: Launch, iterations: int) -> None:
        """As `launch`, given about how many elements each block goes through in its loops."""
        self.launch(launch)

    def prepare(self, launch: Launch, iterations: int = 0) -> NativeLaunch | None:
        """The launch in a form that native code can repeat, or None if this device has no such form.

        The grid, sizes, addresses, shapes and strides may be `Traced`.
        """
        return None


@dataclass(frozen=True, eq=False)
class Allocation:
    """Memory on a device. It is freed when `owner` is collected."""

    address: int
    size: int
    owner: Any


class ActorCode(ABC):
    """The code of an actor system, in each form that some device needs. A form is compiled only if it is asked for."""

    @abstractmethod
    def programs(self) -> list[Program]:
        """Each actor's resident kernel, compiled and loaded by itself."""

    @abstractmethod
    def combined(self, compile: Callable[[Sequence[Kernel]], Any]) -> Any:
        """What `compile` makes of all the lowered resident kernels together. It is kept in the disk cache."""

    @abstractmethod
    def attend_address(self) -> int:
        """The `attend` of `codegen.llvm.abi` for an actor that runs on a host thread."""

    @abstractmethod
    def actor_end(self, *arrays: NDArray[np.int64]) -> Callable[[], None]:
        """`library.mail.actor_end.perform_call` on these arrays, compiled for the host."""


class ActorLaunch(NamedTuple):
    """What one actor starts from."""

    handler: Kernel
    """As it was typed. It handles one message, which is its last scalars."""
    message: Record
    state: Launch
    """The handler's other arguments, with the arrays in the target's memory."""
    own: NDArray[np.int64]
    """The actor's private memory of `library.mail.layout`, on the host."""

    def with_queues(self, mem: ArrayArgument, own: ArrayArgument) -> Launch:
        """The arguments of its resident kernel."""
        state = self.state
        return state._replace(sizes=(*state.sizes, *mem.shape, *own.shape), arrays=(*state.arrays, mem, own))


class ActorJob(NamedTuple):
    """The work of one host thread of a running system."""

    position: int | None
    """Which actor it runs or waits for, counted from 0. None for a job that serves them all."""
    run: Callable[[], None]
    """Returns once its actor has ended, or raises the handler's failure."""
    interrupt: Callable[[], None]
    """Ends the handler in the middle of a message. Any thread may call it."""


class ActorRunner(ABC):
    """Runs the actors of one system on one device. They end when the host commands it through `mem`."""

    mem: NDArray[np.int64]
    """The zeroed memory that the host and the actors share, as the host sees it."""
    wakes_host = True
    """Whether an actor can wake a sleeping host thread. If not, the host polls."""

    @abstractmethod
    def start(self, actors: Sequence[ActorLaunch]) -> list[ActorJob]:
        """Gives a job for each actor, and any others that it needs. The caller starts a thread for each, in order."""

    def finish(self) -> None:  # noqa: B027
        """Called once every job has ended, and also if `start` raised."""


class Device(ABC):
    """The host's processor, an interpreter, or one GPU. Constructing one is cheap: compilers load in `compile`."""

    name: str
    launches_natively = False
    """Whether `Program.prepare` gives blocks in the layout of `codegen.llvm.abi`, so that plans can run natively."""

    @property
    def has_few_registers(self) -> bool:
        """Whether the vector registers hold only about four values for each lane of a warp."""
        return False

    def adapted(self, target: Target) -> Target:
        """Its target's record, with this device's own limits and passes where devices differ. It is always the same."""
        return target

    @abstractmethod
    def fingerprint(self) -> str:
        """Everything that the result of `compile` depends on, besides the kernel and lanewise's own source.

        It goes into the disk cache's key, so it names the hardware, the tools' versions, and any passes or tables that
        are not part of lanewise.
        """

    @abstractmethod
    def compile(self, kernel: Kernel) -> Any:
        """Takes the kernel after its target's passes, and returns something that pickles, for the disk cache.

        A target with no passes, such as `debug`, gets the IR exactly as the front end made it, with every run-time
        check still in it. Its result is not cached.
        """

    @abstractmethod
    def load(self, compiled: Any) -> Program: ...

    def actor_runner(self, code: ActorCode, words: int) -> ActorRunner:
        """Compiles and loads a system, and allocates the `words` of memory that it shares with the host."""
        raise TargetError("unsupported-device", f"actors do not run on `{self.name}`")


class Accelerator(Device):
    """A device with memory of its own. Work on one stream happens in order."""

    ordinal: int

    @abstractmethod
    def allocate(self, size: int, stream: int, *, zeroed: bool) -> Allocation:
        """The memory is usable, and is later freed, in the order of `stream`."""

    @abstractmethod
    def share(self, allocation: Allocation) -> None:
        """Called before another library gets the address. From then on the memory is freed on the default stream."""

    @abstractmethod
    def clear(self, array: ArrayArgument, size: int, stream: int) -> None:
        """Zeroes `size` bytes."""

    @abstractmethod
    def copy(self, target: ArrayArgument, source: ArrayArgument, itemsize: int, stream: int) -> None:
        """Copies between disjoint, non-empty arrays of one shape on this device. Strides are in bytes."""

    @abstractmethod
    def new_stream(self) -> tuple[int, object]:
        """Returns a new stream's handle, and an object that keeps it alive. It does not wait for the default stream."""

    @abstractmethod
    def copy_in(self, address: int, source: NDArray[np.uint8], stream: int) -> None:
        """Copies from the host. `source` may be changed as soon as this returns."""

    @abstractmethod
    def copy_out(self, destination: NDArray[np.uint8], address: int, stream: int) -> None:
        """Copies to the host, and then does as `finish`."""

    @abstractmethod
    def finish(self, stream: int) -> None:
        """Waits for the stream, and raises the `KernelError` of a launch by this thread, but not by another."""

    def is_chosen_by(self, ordinal: int) -> bool:
        """Whether this is the hardware that has that ordinal."""
        return ordinal == self.ordinal

    def is_capturing(self, stream: int) -> bool:
        """Whether the stream's work is being recorded, to be replayed later."""
        return False

    @abstractmethod
    def order_after(self, stream: int, producer: int) -> None:
        """Makes later work on `stream` wait for the work that is on `producer` now."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for every stream, writes what kernels printed, and raises the first pending `KernelError`."""
