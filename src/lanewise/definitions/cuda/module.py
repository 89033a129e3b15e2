"""What `lw.load_cuda` gives: the kernels and variables of one C++ file, by name."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lanewise.definitions.cuda.compilation import Untranslatable, translated
from lanewise.definitions.cuda.kernel import CudaKernel
from lanewise.definitions.cuda.trial import TrialFailure, after_trial
from lanewise.definitions.cuda.variables import Variables
from lanewise.definitions.driver.compilation import compiling
from lanewise.diagnostics.diagnostic import diagnose, did_you_mean
from lanewise.diagnostics.errors import ArgumentError, CompileError
from lanewise.diagnostics.span import Span
from lanewise.frontend.cuda.cursors import has_attribute
from lanewise.frontend.cuda.launches import LaunchSite, read_launches
from lanewise.frontend.cuda.launches.host_tree import kind_of
from lanewise.frontend.cuda.launches.kernels import (
    KernelDefinition,
    declarations,
    defined_kernel,
    instantiation,
    qualified_name,
    wanted_kernel,
)
from lanewise.frontend.cuda.launches.lost import lost_kernels
from lanewise.frontend.cuda.libclang import cindex
from lanewise.frontend.cuda.parsing import Options, ParseFailure, Source, parse
from lanewise.frontend.cuda.translate import Launch
from lanewise.language.dynamo import Opaque, traced_as, traced_method
from lanewise.runtime import cache
from lanewise.runtime.arguments.scalars import brief

if TYPE_CHECKING:
    pass

_READER = "__lw_read_variable"
_ON_DEVICE = (cindex.CursorKind.CUDADEVICE_ATTR, cindex.CursorKind.CUDACONSTANT_ATTR)


class NoSuchName(ArgumentError, AttributeError, KeyError):
    """It is also what `hasattr`, and code that expects a mapping, look for."""


class CudaModule(Opaque):
    """`module.name` or `module["name<float, 256>"]` is a kernel. A variable on the device is an array."""

    def __init__(self, path: str, text: str | None, options: Options) -> None:
        self._path, self._text, self._options = path, text, options
        self._variables = Variables()
        self._found: dict[str, Any] = {}
        source = self._source = self._parse()
        with compiling(path):
            # An instance that is asked for later must come from the same text, though the file may change.
            self._text = "\n".join(source.lines(path))
            declared = list(declarations(source))
            defined = {each.cursor: each for cursor in declared if (each := defined_kernel(source, cursor))}
            self._kernels = list(defined.values())
            variables = (each for each in declared if kind_of(each) == "VAR_DECL")
            self._globals = {qualified_name(x): x for x in variables if any(has_attribute(x, on) for on in _ON_DEVICE)}

    def __repr__(self) -> str:
        return f"<CUDA module {os.path.basename(self._path)}: {', '.join(dir(self)) or 'no kernels'}>"

    def __dir__(self) -> list[str]:
        return sorted({*(kernel.name.partition("<")[0] for kernel in self._kernels), *self._globals})

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaModule, (self._path, self._text, self._options)

    @traced_as(lambda self, name: traced_method(self, "__getitem__", name))
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_globals" not in vars(self):
            raise AttributeError(name)
        # The next look-up then finds it without calling this.
        return vars(self).setdefault(name, self[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_globals", ()):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        """Copies into a variable, as `cudaMemcpyToSymbol` does."""
        if name not in self._globals:
            raise ArgumentError("type-mismatch", "name", "the name of a variable on the device", repr(name))
        variable = self[name]
        try:
            np.copyto(variable, np.array(value, variable.dtype) if variable.dtype.names else value)
        except (TypeError, ValueError, OverflowError):
            expected = f"{variable.dtype} values of shape {variable.shape}"
            raise ArgumentError("type-mismatch", name, expected, brief(value)) from None

    @traced_as(lambda self, name: traced_method(self, "__getitem__", name))
    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise ArgumentError("type-mismatch", "name", "the name of a kernel", repr(name))
        if name not in self._found:
            with compiling(name):
                found = self._variable(name) if name in self._globals else self._kernel(name)
                self._found.setdefault(name, found)
        return self._found[name]

    def _parse(self, appended: str = "", is_harmless: bool = False) -> Source:
        path, options, text = self._path, self._options, self._text
        with compiling(path):
            attempt = partial(parse, path, options, text=text, appended=appended, cache=cache.folder())
            key = cache.key_of("trial", repr((path, options, text, appended)))
            try:
                return attempt() if is_harmless else after_trial(attempt, key)
            except TrialFailure as failure:
                message = f"`{os.path.basename(self._path)}` cannot be loaded: {failure}"
                raise CompileError([diagnose("unsupported", Span(self._path, 1), message)]) from None
            except OSError as error:
                raise ArgumentError(
                    "bad-setting", "path", "a file that can be read", f"{self._path}: {error.strerror}"
                ) from None
            except ParseFailure as failure:
                raise ArgumentError("bad-setting", "std", "options that clang takes", str(failure)) from None

    def _launches(self, name: str) -> list[LaunchSite]:
        with compiling(name):
            _, kernels = read_launches(self._path, self._options, text=self._text, cache=cache.folder())
        return [site for kernel, sites in kernels.items() if kernel.name == name for site in sites]

    def _kernel(self, name: str) -> CudaKernel:
        if "(" in name and (overloads := [each for each in self._kernels if _signature(each) == _squeezed(name)]):
            return CudaKernel(self._source, overloads[0], self._variables, self._launches)
        named = [kernel for kernel in self._kernels if kernel.is_called(name.partition("<")[0])]
        if not named:
            raise self._no_such(name)
        exact = [kernel for kernel in named if kernel.is_called(name) and ("<" in name or "<" not in kernel.name)]
        exact = [kernel for kernel in exact if kernel.name == name] or exact
        if len(exact) == 1 and not exact[0].is_template:
            return CudaKernel(self._source, exact[0], self._variables, self._launches)
        if "<" in name:
            return CudaKernel(*self._instance(named[0].name.partition("<")[0], name), self._variables, self._launches)
        if any(kernel.is_template for kernel in named):
            help = f'name its arguments, as in `module["{name}<float>"]`'
            raise ArgumentError("bad-launch", name, "an instance", "a template", help)
        places = ", ".join(f"`{kernel.name}` on line {kernel.span.line}" for kernel in exact)
        help = "write " + " or ".join(f'`module["{_signature(kernel)}"]`' for kernel in exact)
        raise ArgumentError("bad-launch", name, "the name of one kernel", f"that of {places}", help)

    def _instance(self, template: str, name: str) -> tuple[Source, KernelDefinition]:
        source = self._parse(instantiation(template + name[name.index("<") :]))
        if (kernel := wanted_kernel(source)) is None:
            reason = source.errors[-1].message if source.errors else "it is no kernel"
            raise ArgumentError("bad-launch", name, f"an instance of `{template}`", f"an error: {reason}")
        return source, kernel

    def _no_such(self, name: str) -> Exception:
        errors = self._source.errors
        for lost, _, cause in (
            lost_kernels(self._source, {each.span for each in self._kernels}, errors) if errors else ()
        ):
            if lost == name:
                return CompileError([diagnose("unsupported", cause.span, f"`{name}` cannot run: {cause.message}")])
        known = dir(self)
        expected = f"one of {', '.join(known)}" if known else "a kernel, but the file has none"
        return NoSuchName(
            "undefined-name", os.path.basename(self._path), expected, repr(name), did_you_mean(name, known)
        )

    def _variable(self, name: str) -> NDArray[Any]:
        """Only a translation works out a variable's first value, so this translates a kernel that reads it."""
        source = self._parse(
            f"__global__ void {_READER}(unsigned char* to, int at) {{ *to = ((const unsigned char*)&{name})[at]; }}",
            is_harmless=True,
        )
        reader = next(defined_kernel(source, each) for each in declarations(source) if each.spelling == _READER)
        assert reader is not None
        try:
            (variable,) = translated(source, reader, Launch((1, 1, 1), running=True)).variables
        except Untranslatable as failure:
            span = self._source.span(self._globals[name])
            raise CompileError([diagnose("unsupported", span, f"`{name}` cannot be read: {failure.reason}")]) from None
        return self._variables.array_of(variable)


def _signature(kernel: KernelDefinition) -> str:
    """It tells overloads apart."""
    return _squeezed(f"{kernel.name}({','.join(each.type.spelling for each in kernel.cursor.get_arguments())})")


def _squeezed(text: str) -> str:
    return re.sub(r"\s*([^\w\s])\s*", r"\1", text)
