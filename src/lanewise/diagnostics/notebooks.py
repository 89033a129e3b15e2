"""How errors and places look in IPython and Jupyter."""

from __future__ import annotations

import os
import sys
import traceback
from itertools import dropwhile

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def cell_name(file: str) -> str | None:
    """A label such as `In[3]`, if `file` is IPython's name for a cell."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    label = shell and shell.compile.format_code_name(file)
    return label[1] if label else None


def brief_traceback(error: BaseException, heading: str) -> list[str]:
    """The user's own frames, and then the message with its `heading` in red."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [
        f"{cell_name(frame.filename) or frame.filename}:{frame.lineno}: {frame.line}"
        for frame in dropwhile(lambda frame: not cell_name(frame.filename), frames)
        if not frame.filename.startswith(_PACKAGE)
    ]
    return [*lines, str(error).replace(heading, f"\x1b[1;31m{heading}\x1b[0m", 1), *getattr(error, "__notes__", ())]
