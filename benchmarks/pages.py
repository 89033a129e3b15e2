"""Writes results into the documentation: a group's tables into the performance page, and the README's headline."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import geometric_mean, table, times

ROOT = Path(__file__).parent.parent
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"


def publish(page: Path, group: str, text: str) -> None:
    """Replaces what stands between the group's markers. A new group goes to the end of the page."""
    opening, closing = _markers(group)
    old = page.read_text(encoding="utf-8")
    if opening not in old:
        old += f"\n## {group.replace('_', ' ').capitalize()}\n\n{opening}\n{closing}\n"
    before, after = old.partition(opening)[0], old.partition(closing)[2]
    page.write_text(f"{before}{opening}\n\n{text.strip()}\n\n{closing}{after}", encoding="utf-8")


def headline(page: str) -> str:
    """The speed over Numba in both suites. It is read from the page, since each suite runs in a process of its own."""
    suites = {
        "classic kernels": _ratios(page, "kernels", "ms (and over", "Numba"),
        "application kernels that the compiler was tuned on": _ratios(page, "applications", "tuned", "Numba's"),
        "application kernels held out from tuning": _ratios(page, "applications", "held out", "Numba's"),
    }
    suites["all"] = [ratio for ratios in suites.values() for ratio in ratios]
    rows = (
        [title, str(len(ratios)), *map(times, (geometric_mean(ratios), min(ratios), max(ratios)))]
        for title, ratios in suites.items()
        if ratios
    )
    return table(["speed over parallel Numba", "kernels", "geometric mean", "lowest", "highest"], rows)


def _ratios(page: str, group: str, first_heading: str, heading: str) -> list[float]:
    """One ratio for each kernel in a table. A kernel's spellings, in rows such as "name, `spelling`", count once."""
    opening, closing = _markers(group)
    blocks = page.partition(opening)[2].partition(closing)[0].split("\n\n")
    lines = next((block for block in blocks if block.startswith(f"| {first_heading}")), "").splitlines()
    if not lines:
        return []
    headings, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    column = next(index for index, each in enumerate(headings) if each.startswith(heading))
    found = defaultdict(list)
    for row in rows:
        if row[0] != "geometric mean":
            found[row[0].partition(", `")[0]] += map(float, re.findall("([0-9.]+)\N{MULTIPLICATION SIGN}", row[column]))
    return [geometric_mean(ratios) for ratios in found.values()]


def _markers(group: str) -> tuple[str, str]:
    return f"<!-- {group}: written by python -m benchmarks --write -->", f"<!-- end of {group} -->"
