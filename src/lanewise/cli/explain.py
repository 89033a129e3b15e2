"""`lanewise explain`: the page of one code, or the list of all."""

from __future__ import annotations

import sys
from pathlib import Path

from lanewise.cli.formats import wants_colour
from lanewise.cli.loading import Misuse
from lanewise.diagnostics.diagnostic import did_you_mean

_PAGES = Path(__file__).parents[1] / "diagnostics" / "pages"


def explain(code: str | None) -> int:
    pages = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_PAGES.glob("*.md"))}
    if code is None:
        width = max(map(len, pages))
        for name, page in pages.items():
            summary = " ".join(page.split("\n\n")[1].split())
            print(f"{name:{width}}  {summary}")
    elif code not in pages:
        advice = did_you_mean(code.lower(), pages, 0.5) or "`lanewise explain` lists them"
        raise Misuse(f"there is no code `{code}`: {advice}")
    elif wants_colour(sys.stdout):
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(pages[code], code_theme="ansi_dark"))
    else:
        print(pages[code], end="")
    return 0
