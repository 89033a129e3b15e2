"""`@lw.kernel`: a definition that a call checks, compiles and launches.

A call takes one of three paths. The first call with given element types, shapes and strides binds the arguments in
full, and compiles. Later ones find that work in a table, and check only addresses and scalars. From the third such call
on, the native launcher (`runtime.native`) does that with no Python at all. Once a program has been called with three
sets of sizes, the launcher serves any others too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, getitem, mul
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload
from weakref import WeakKeyDictionary

from lanewise.definitions.driver.compilation import Compilation, compiling
from lanewise.definitions.driver.grids import checked_block, checked_grid, given_shape
from lanewise.definitions.driver.settings import DEFAULTS
from lanewise.definitions.driver.variants import Specialisable, Variants
from lanewise.devices.base import Program
from lanewise.devices.registry import target_of
from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.kernel import Dim3
from lanewise.language.definition import Launchable
from lanewise.language.dynamo import traced_as, traced_method, traced_subscript
from lanewise.language.signature import Signature, with_absent
from lanewise.language.signature.specialisation import Specialisation, absent_in
from lanewise.runtime.arrays.views import Form
from lanewise.runtime.bounded import remember
from lanewise.runtime.interception import is_symbolic, symbolic_launch
from lanewise.runtime.launching import AcceptedCall, BoundLauncher, gpu_of
from lanewise.runtime.native.callable import MAX_FAST_PATHS, NativeCallable, is_time_to_generalise, is_time_to_record
from lanewise.runtime.placement import device_for, layout_of
from lanewise.runtime.targets import TargetChoice, chosen

if TYPE_CHECKING:
    from lanewise.runtime.native.fast_paths import FastPath, Geometry

if TYPE_CHECKING:
    from lanewise.devices.cuda.toolchain import Resources

_GridAndBlock: TypeAlias = tuple[Dim3, Dim3]


@dataclass(slots=True)
class _KnownCall:
    launcher: BoundLauncher
    captures: Captures
    special: Specialisation
    compilation: Compilation
    count: int = 0
    """How many calls have been served in Python, and not by the native launcher."""


class Kernel(NativeCallable, Launchable, Specialisable[Variants]):
    """One thread's work. Calling it launches it, and returns its `Out` arrays."""

    known_settings = DEFAULTS
    variants_type: type[Variants] = Variants

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        super().__init__(function, settings)
        self._known: dict[Hashable, _KnownCall] = {}
        self._forms_seen: WeakKeyDictionary[Program, int] = WeakKeyDictionary()
        """For each program, how many calls in Python had sizes or strides that were new."""
        self._with_shapes: dict[Hashable, _KernelWithShape] = {}
        self._for_any_grid: dict[Dim3, tuple[FastPath, ...]] = {}
        """By block, the fast paths that serve `kernel[grid, block]` with a grid that is new."""

    @traced_as(lambda self, **settings: traced_method(self, "options", **settings))
    def options(self, **settings: Any) -> Self:
        """A copy with other decorator settings. `threads` and `grid` replace each other."""
        displaced = {"threads": None, "grid": None} if settings.keys() & {"threads", "grid"} else {}
        return super().options(**(displaced | settings))

    def call_signature(self) -> Signature:
        return self.variants().written

    @traced_as(traced_subscript)
    def __getitem__(self, shape: Any) -> Callable[..., Any]:
        """`kernel[grid, block](...)` launches with that grid, in blocks, and that block."""
        if not isinstance(shape, tuple) or len(shape) != 2:
            help = "a stream is chosen by `with lw.stream(s):`, and shared memory is sized by `lw.shared`"
            raise ArgumentError("bad-launch", self.name, f"`{self.name}[grid, block]`", repr(shape), help)
        grid, block = shape
        if type(grid) is int is type(block):
            key = shape
        elif is_symbolic(shape):
            return symbolic_launch(self, shape)
        else:
            key = given_shape("grid", grid), given_shape("block", block)
        if (found := self._with_shapes.get(key)) is None:
            given = checked_grid(given_shape("grid", grid)), checked_block(given_shape("block", block))
            found = remember(self._with_shapes, key, _KernelWithShape(self, given))
            if paths := self._for_any_grid.get(given[1]):
                found.add_fast_path(*paths)
        return found

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(self, None, args, kwargs)

    def _call(
        self, entry: NativeCallable, given: _GridAndBlock | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        choice, variants = chosen(), self._variants or self.variants()
        forms, values, addresses, owners = variants.binder.read(args, kwargs)
        key = (choice, given, forms)
        known = self._known.get(key)
        if known is None or known.captures.changed():
            known = remember(self._known, key, self._prepare(choice, given, forms, values))
        results = known.launcher.run(values, addresses, owners)
        known.count += 1
        rebind = None
        if known.count == 1:
            seen = self._forms_seen[known.launcher.program] = self._forms_seen.get(known.launcher.program, 0) + 1
            rebind = partial(self._rebound, choice, given, forms) if is_time_to_generalise(seen) else None
        if rebind or is_time_to_record(known.count):
            from lanewise.runtime.native.recording import record

            with compiling(self.name):
                read, absent = (values, addresses, owners), absent_in(known.launcher.binding.constants)
                parameters = with_absent(variants.signature, absent).parameters
                if path := record(known.launcher, parameters, known.captures, (args, kwargs), read, rebind):
                    entry.add_fast_path(path)
                    if rebind and given:
                        self._for_any_grid[given[1]] = (path, *self._for_any_grid.get(given[1], ()))[:MAX_FAST_PATHS]
        return results

    def _rebound(
        self,
        choice: TargetChoice,
        given: _GridAndBlock | None,
        forms: Sequence[Any],
        path: FastPath,
        geometries: Sequence[Geometry | None],
        values: Sequence[Any],
    ) -> BoundLauncher:
        if given:
            path.select_callable()
            x, y, z = path.integers_from(attrgetter("grid"), SimpleNamespace(grid=given[0]))
            given = (x, y, z), given[1]
        changed = list(forms)
        for at, geometry in enumerate(geometries):
            if geometry is not None:
                changed[at] = Form(*forms[at])._replace(shape=geometry[0], strides=geometry[1])
        return self._prepare(choice, given, changed, values).launcher

    def accepted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AcceptedCall:
        """Describes a call that has just been made."""
        choice, variants = chosen(), self.variants()
        forms, values, addresses, owners = variants.binder.read(args, kwargs)
        known = self._known.get((choice, None, forms))
        if known is None or known.captures.changed():
            known = self._prepare(choice, None, forms, values)
        binding, kernel = known.launcher.binding, known.compilation.kernel
        parameters = with_absent(variants.signature, absent_in(binding.constants)).parameters
        launch = (
            list(kernel.sizes),
            [it.type for it in kernel.scalars],
            known.launcher.prepare(values, addresses, owners),
        )
        return AcceptedCall(known.compilation, parameters, values, binding, known.special, known.captures, *launch)

    def _prepare(
        self, choice: TargetChoice, given: _GridAndBlock | None, forms: Sequence[Any], values: Sequence[Any]
    ) -> _KnownCall:
        variants = self.variants()
        binding = variants.binder.bind(forms, values)
        device = device_for(choice, binding.arrays)
        target = target_of(device)
        special = variants.specialisation(
            choice.warp_size, binding.types, binding.constants, binding.sizes, given and given[1], target
        )
        compilation, captures = variants.typed(self, special)
        if given:
            grid, compilation = given[0], compilation.for_grid(given[0])
        elif special.grid:
            grid = checked_grid(extent.evaluate(binding.sizes) for extent in special.grid)
        else:
            help = f"give `threads=` or `grid=` to `@lw.kernel`, or call `{self.name}[grid, block](...)`"
            raise ArgumentError("bad-launch", "grid", "a number of threads or blocks", "none", help)
        layout = layout_of(binding, gpu_of(device), map(mul, grid, special.block), compilation.fixable_sizes())
        variants.warn(compilation.report().warnings)
        program = compilation.program(device, layout)
        # An interpreter is the reference for every analysis, so it always gets zeroed outputs.
        left_out = {array.name: array.form.shape for array in binding.arrays if not array.is_given and target.passes}
        fully_written = {name for name, shape in left_out.items() if compilation.full_writes().fills(name, shape, grid)}
        launcher = BoundLauncher(binding, device, program, grid, compilation.kernel.sizes, fully_written)
        return _KnownCall(launcher, captures, special, compilation)

    def source(self, kind: str, /, *args: Any, **kwargs: Any) -> str:
        """The code as `ir`, `cuda`, `hip`, `ptx`, `llvm` or `asm`, or an SVG picture of its `lanes`.

        It is the code that a call with these arguments would run. With no arguments, small, dense arrays are assumed.
        """
        from lanewise.definitions.sources import source_text

        return source_text(self, kind, args, kwargs)

    def resources(self, architecture: str, /, *args: Any, **kwargs: Any) -> Resources:
        """The registers, shared memory, stack and spills of what `source` shows, on a GPU such as `"sm_90"`.

        It needs NVRTC, but no GPU.
        """
        from lanewise.definitions.sources import resources_for

        return resources_for(self, architecture, args, kwargs)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """In a notebook, a kernel is shown as the picture of its lanes, or as the error that prevents drawing it."""
        try:
            return {"image/svg+xml": self.source("lanes")}
        except Error as error:
            return {"text/plain": f"{self!r}\n{error}"}


class _KernelWithShape(NativeCallable):
    def __init__(self, kernel: Kernel, given: _GridAndBlock) -> None:
        self._kernel, self._given, self.grid = kernel, given, given[0]

    @property
    def name(self) -> str:
        return self._kernel.name

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._kernel._call(self, self._given, args, kwargs)

    def subscripted(self) -> tuple[Kernel, _GridAndBlock]:
        return self._kernel, self._given

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, (self._kernel, self._given)


@overload
def kernel(function: Callable[..., Any], /, **settings: Any) -> Kernel: ...
@overload
def kernel(**settings: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Marks one thread's work. Nothing is checked or compiled until it is called, or passed to `lw.check`.

    - `block`: the threads of a block, as a number or `(x, y, z)`. The default is 256.
    - `threads` or `grid`: how many threads, rounded up to whole blocks, or how many blocks. Sizes may appear.
    - `requires`: comparisons of sizes, which the checker assumes and each call enforces.
    - `specialize`: sizes that are constants, with one compilation for each value. `{d: (64, 128)}` also lists
      the values that `lw.check` and the command line take.
    - `may_alias`: pairs of names of arrays that may be the very same view.
    - `strict`: refuse all that is not proved.
    - `allow`: the codes of warnings to silence, and `"data-race"` or `"out-of-bounds"` to lower that error to unproved.
    - `check_bounds`: False drops the run-time checks.
    - `fast_math`: allow less accurate floating point.
    - `defaults`: values of `lw.Const` parameters, in place of the function's own defaults.
    """
    return Kernel.decorate(function, settings)
