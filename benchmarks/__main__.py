"""Runs groups of benchmarks, each in a process of its own, and prints their results."""

from __future__ import annotations

import argparse
import importlib
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.pages import PAGE, README, headline, publish

FOLDER = Path(__file__).parent


def groups() -> list[str]:
    """Found without importing, since a group's rivals may not be installed."""
    modules = {path.stem: path for path in FOLDER.glob("*.py")}
    modules |= {path.parent.name: path for path in FOLDER.glob("*/__init__.py")}
    return sorted(name for name, path in modules.items() if re.search(r"^def run\(\)", path.read_text(), re.M))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("group", nargs="*", help=f"any of {', '.join(groups())}; all but opencl by default")
    parser.add_argument(
        "--write", action="store_true", help="also put the results into docs/performance.md and the README"
    )
    options = parser.parse_args()
    if unknown := set(options.group) - set(groups()):
        parser.error(f"there is no group `{min(unknown)}`")
    if len(options.group) != 1:
        # That one needs a driver, which `make bench-opencl` installs.
        chosen = options.group or [group for group in groups() if group != "opencl"]
        command = [sys.executable, "-m", "benchmarks", *["--write"] * options.write]
        return max(abs(subprocess.call([*command, group], cwd=FOLDER.parent)) for group in chosen)
    (group,) = options.group
    module = importlib.import_module(f"benchmarks.{group}")
    text = module.run()
    print(f"## {group}\n\n{text.strip()}\n")
    if options.write:
        publish(PAGE, group, text)
        for name, content in getattr(module, "FIGURES", {}).items():
            PAGE.with_name(name).write_text(content, encoding="utf-8")
        publish(README, "headline", headline(PAGE.read_text(encoding="utf-8")))
    return 0


if __name__ == "__main__":
    sys.exit(main())
