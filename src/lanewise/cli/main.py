"""The `lanewise` command's arguments and exit status: 0 for clean, 1 for refused, and 2 for misuse."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lanewise import __version__
from lanewise.cli.formats import WRITERS, write_text
from lanewise.cli.loading import Misuse
from lanewise.cli.sizes import size_option
from lanewise.definitions.driver.grids import checked_block, checked_grid
from lanewise.definitions.sources import kernel_kinds
from lanewise.devices.registry import CUDA, TARGETS, WARP_SIZES, runnable_names
from lanewise.diagnostics.errors import ArgumentError, CompileError, Error
from lanewise.ir.kernel import Dim3
from lanewise.runtime import targets


def _target(text: str) -> str:
    if text.partition(":")[0] not in runnable_names():
        raise argparse.ArgumentTypeError(f"choose from {', '.join(runnable_names())}")
    return text


def _parser() -> argparse.ArgumentParser:
    description = "Checks and inspects GPU kernels in Python or CUDA C++."
    parser = argparse.ArgumentParser(prog="lanewise", description=description)
    parser.add_argument("--version", action="version", version=f"lanewise {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    checking = commands.add_parser("check", help="check every definition in files or folders")
    help = "Python is imported, though not as __main__; C++ is only read"
    checking.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=help)
    checking.add_argument("--format", dest="style", choices=WRITERS, default="text", help="the default is text")
    checking.add_argument("--unproved", action="store_true", help="list what is not proved, with the reasons")
    checking.add_argument("--performance", action="store_true", help="list gathers, and f64 that the signature lacks")
    checking.add_argument("--gathers", action="store_true", help="list only the accesses that a CPU makes lane by lane")
    checking.add_argument("--deny-warnings", action="store_true", help="exit with 1 if there is any warning")
    checking.add_argument("--skip-unrelated", action="store_true", help="import only files that mention lanewise")
    cuda = _add_cuda_options(checking)
    help = 'check only this kernel, or an instance such as "sum<float, 256>"'
    cuda.add_argument("--kernel", metavar="NAME", help=help)
    help = "add a note for each kernel, with the launch that was assumed"
    cuda.add_argument("--verbose", action="store_true", help=help)

    explaining = commands.add_parser("explain", help="explain an error code, or list them all")
    explaining.add_argument("code", nargs="?", metavar="CODE")

    showing = commands.add_parser("show", help="print generated code, a plan, a configuration or a picture")
    showing.add_argument("reference", metavar="FILE:NAME")
    kinds = [*kernel_kinds(), "plan", "config", "memory"]
    showing.add_argument("--as", dest="kind", choices=kinds, help="the default is ir, or plan")
    _add_cuda_options(showing)

    running = commands.add_parser("run", help="run a sequence on .npy or .npz files")
    running.add_argument("reference", metavar="FILE:NAME")
    running.add_argument("paths", nargs="+", type=Path, metavar="BATCH", help="a file, or a folder of them")
    running.add_argument("-o", "--output", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    running.add_argument("--config", type=Path, metavar="FILE", help="properties and options, in TOML or JSON")
    running.add_argument("--streams", type=int, default=2, metavar="N", help="batches under way at once; default: 2")
    running.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster that runs the batches")

    building = commands.add_parser("build", help="write a file's kernels as source, binaries and a C++ header")
    building.add_argument("path", type=Path, metavar="FILE", help="is imported, though not as __main__")
    building.add_argument("-o", "--output", dest="folder", type=Path, required=True, metavar="DIR")
    exportable = [name for name, target in TARGETS.items() if target.toolchain]
    building.add_argument(
        "--target", dest="name", choices=exportable, default=CUDA.name, help="the default is %(default)s"
    )
    listing: dict[str, Any] = {"action": "extend", "type": lambda text: text.split(","), "default": []}
    building.add_argument("--arch", dest="archs", **listing, metavar="ARCH,...", help="such as sm_90 or gfx942")
    building.add_argument("--only", **listing, metavar="NAME,...", help="build these kernels, and not all")

    testing = commands.add_parser("selftest", help="run small programs on each target, and print a report")
    help = f"test this one, and fail if it is missing: {', '.join(runnable_names())}, or NAME:TEXT for a device"
    testing.add_argument("--target", dest="required", action="append", default=[], type=_target, help=help)
    testing.add_argument("--only", **listing, metavar="TEXT,...", help="run the programs with this in their names")
    testing.add_argument("--timeout", type=float, default=60.0, metavar="SECONDS", help="for each program; default: 60")

    telling = commands.add_parser("info", help="print versions, and which targets work here")
    telling.add_argument("--include-dir", action="store_true", help="print only the folder of lanewise/warp.hpp")
    for command in (checking, showing, building):
        command.add_argument("--warp-size", type=int, choices=WARP_SIZES, help="64 is as on AMD's GPUs")
        help = "values for a size that `specialize` names, in place of those that it lists"
        command.add_argument(
            "--size", dest="sizes", action="append", default=[], type=size_option, metavar="NAME=N,...", help=help
        )
    return parser


def _add_cuda_options(command: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = command.add_argument_group("CUDA C++")
    group.add_argument("-I", dest="include", action="append", default=[], metavar="DIR", help="search it for headers")
    group.add_argument("-D", dest="define", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    group.add_argument("--std", "-std", type=_standard, default="", metavar="c++NN", help="the default is c++17")
    help = "take each file's flags from this compile_commands.json"
    group.add_argument("--compile-commands", dest="commands", type=Path, metavar="FILE", help=help)
    for name, checked in (("block", checked_block), ("grid", checked_grid)):
        help = f"the {name}, where the source does not tell it"
        group.add_argument(f"--{name}", type=partial(_extents, checked), metavar="X[,Y[,Z]]", help=help)
    return group


def _standard(text: str) -> str:
    if text and not re.fullmatch(r"(c|gnu)\+\+(98|03|11|14|17|20|23|26)", text):
        raise argparse.ArgumentTypeError(f"expected a standard such as c++17 or c++20, got {text}")
    return text


def _extents(checked: Callable[[Iterable[int]], Dim3], text: str) -> Dim3:
    if not re.fullmatch(r"[1-9][0-9]{0,10}(, ?[1-9][0-9]{0,10}){0,2}", text):
        raise argparse.ArgumentTypeError(f"expected one to three positive numbers, as in 16,16, got {text}")
    try:
        return checked(map(int, text.split(",")))
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(f"expected {error.expected}, got {error.got}") from None


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(**vars(given))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes again at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run(command: str, warp_size: int | None = None, **options: Any) -> int:
    """Each command is the function of its name, in a module that is imported only now. It takes the options by name."""
    module = "selftest.command" if command == "selftest" else command
    with targets.target(warp_size=warp_size):
        try:
            _check_environment()
            return int(resolve_name(f"lanewise.cli.{module}:{command}")(**options))
        except Misuse as misuse:
            print(f"lanewise: {misuse}", file=sys.stderr)
            return 2
        except CompileError as error:
            write_text(error.diagnostics, sys.stderr)
        except Error as error:
            print(error, file=sys.stderr)
    return 1


def _check_environment() -> None:
    try:
        targets.chosen()
    except Error as error:
        raise Misuse(error.message) from None
