"""The `lanewise` command's arguments and exit status: 0 for clean, 1 for refused, and 2 for misuse."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lanewise import __version__
from lanewise.cli.check import check
from lanewise.cli.explain import explain
from lanewise.cli.findings import PERFORMANCE_CODES
from lanewise.cli.formats import WRITERS, write_text
from lanewise.cli.info import info
from lanewise.cli.loading import Misuse
from lanewise.cli.show import show
from lanewise.definitions.sources import kernel_kinds
from lanewise.devices.registry import CUDA, TARGETS, WARP_SIZES, runnable_names
from lanewise.diagnostics.errors import CompileError, Error
from lanewise.runtime import targets


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lanewise", description="Checks and inspects GPU kernels written in Python.")
    parser.add_argument("--version", action="version", version=f"lanewise {__version__}")
    parser.set_defaults(warp_size=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    checking = commands.add_parser("check", help="check every definition in files or folders")
    checking.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="is imported, though not as __main__")
    checking.add_argument("--format", choices=WRITERS, default="text", help="the default is text")
    checking.add_argument("--unproved", action="store_true", help="list what is not proved, with the reasons")
    checking.add_argument("--performance", action="store_true", help="list gathers, and f64 that the signature lacks")
    checking.add_argument("--gathers", action="store_true", help="list only the accesses that a CPU makes lane by lane")
    checking.add_argument("--deny-warnings", action="store_true", help="exit with 1 if there is any warning")
    checking.add_argument("--skip-unrelated", action="store_true", help="import only files that mention lanewise")
    checking.set_defaults(
        run=lambda given: check(
            given.paths,
            given.format,
            list_unproved=given.unproved,
            performance=PERFORMANCE_CODES if given.performance else ["gather"] * given.gathers,
            deny_warnings=given.deny_warnings,
            skip_unrelated=given.skip_unrelated,
        )
    )

    explaining = commands.add_parser("explain", help="explain an error code, or list them all")
    explaining.add_argument("code", nargs="?", metavar="CODE")
    explaining.set_defaults(run=lambda given: explain(given.code))

    showing = commands.add_parser("show", help="print generated code, a plan, a configuration or a picture")
    showing.add_argument("kernel", metavar="FILE:NAME")
    showing.add_argument(
        "--as", dest="kind", choices=[*kernel_kinds(), "plan", "config", "memory"], help="the default is ir, or plan"
    )
    showing.set_defaults(run=lambda given: show(given.kernel, given.kind))

    running = commands.add_parser("run", help="run a sequence on .npy or .npz files")
    running.add_argument("sequence", metavar="FILE:NAME")
    running.add_argument("batches", nargs="+", type=Path, metavar="BATCH", help="a file, or a folder of them")
    running.add_argument("-o", "--output", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    running.add_argument("--config", type=Path, metavar="FILE", help="properties and options, in TOML or JSON")
    running.add_argument("--streams", type=int, default=2, metavar="N", help="batches under way at once; default: 2")
    running.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster that runs the batches")
    running.set_defaults(run=_run_sequence)

    building = commands.add_parser("build", help="write a file's kernels as source, binaries and a C++ header")
    building.add_argument("file", type=Path, metavar="FILE", help="is imported, though not as __main__")
    building.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    exportable = [name for name, target in TARGETS.items() if target.toolchain]
    building.add_argument("--target", choices=exportable, default=CUDA.name, help="the default is %(default)s")
    listing: dict[str, Any] = {"action": "extend", "type": lambda text: text.split(","), "default": []}
    building.add_argument("--arch", **listing, metavar="ARCH,...", help="such as sm_90 or gfx942")
    building.add_argument("--only", **listing, metavar="NAME,...", help="build these kernels, and not all")
    building.set_defaults(run=_build)

    testing = commands.add_parser("selftest", help="run small programs on each target, and print a report")
    testing.add_argument(
        "--target",
        action="append",
        default=[],
        choices=runnable_names(),
        help="test this one, and fail if it is missing",
    )
    testing.add_argument("--only", **listing, metavar="TEXT,...", help="run the programs with this in their names")
    testing.add_argument("--timeout", type=float, default=60.0, metavar="SECONDS", help="for each program; default: 60")
    testing.set_defaults(run=_selftest)

    telling = commands.add_parser("info", help="print versions, and which targets work here")
    telling.add_argument("--include-dir", action="store_true", help="print only the folder of lanewise/warp.hpp")
    telling.set_defaults(run=lambda given: info(include_dir=given.include_dir))
    for command in (checking, showing, building):
        command.add_argument("--warp-size", type=int, choices=WARP_SIZES, help="64 is as on AMD's GPUs")
    return parser


def _run_sequence(given: argparse.Namespace) -> int:
    from lanewise.cli.run import run

    return run(given.sequence, given.batches, given.output, given.config, given.streams, given.scheduler)


def _build(given: argparse.Namespace) -> int:
    from lanewise.cli.build import build

    return build(given.file, given.output, TARGETS[given.target], given.arch, given.only)


def _selftest(given: argparse.Namespace) -> int:
    from lanewise.cli.selftest.command import selftest

    return selftest(given.target, given.only, given.timeout)


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(given)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes again at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run(given: argparse.Namespace) -> int:
    with targets.target(warp_size=given.warp_size):
        try:
            _check_environment()
            return int(given.run(given))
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
