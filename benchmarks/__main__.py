"""Runs groups of benchmarks, each in a process of its own, and prints their results."""

from __future__ import annotations

import argparse
import importlib
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"


def groups() -> list[str]:
    """Found without importing, since a group's rivals may not be installed."""
    modules = {path.stem: path for path in FOLDER.glob("*.py")}
    modules |= {path.parent.name: path for path in FOLDER.glob("*/__init__.py")}
    return sorted(name for name, path in modules.items() if re.search(r"^def run\(\)", path.read_text(), re.M))


def publish(group: str, text: str) -> None:
    """Replaces what stands between the group's markers. A new group goes to the end of the page."""
    opening, closing = f"<!-- {group}: written by python -m benchmarks --write -->", f"<!-- end of {group} -->"
    page = PAGE.read_text() if PAGE.exists() else "# Performance\n"
    if opening not in page:
        page += f"\n## {group.replace('_', ' ').capitalize()}\n\n{opening}\n{closing}\n"
    before, after = page.partition(opening)[0], page.partition(closing)[2]
    PAGE.write_text(f"{before}{opening}\n\n{text.strip()}\n\n{closing}{after}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("group", nargs="*", help=f"any of {', '.join(groups())}; all by default")
    parser.add_argument("--write", action="store_true", help="also put the results into docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.group) - set(groups()):
        parser.error(f"there is no group `{min(unknown)}`")
    if len(options.group) != 1:
        command = [sys.executable, "-m", "benchmarks", *["--write"] * options.write]
        return max(abs(subprocess.call([*command, group], cwd=FOLDER.parent)) for group in options.group or groups())
    (group,) = options.group
    module = importlib.import_module(f"benchmarks.{group}")
    text = module.run()
    print(f"## {group}\n\n{text.strip()}\n")
    if options.write:
        publish(group, text)
        for name, content in getattr(module, "FIGURES", {}).items():
            PAGE.with_name(name).write_text(content)
    return 0


if __name__ == "__main__":
    sys.exit(main())
