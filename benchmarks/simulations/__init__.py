"""What `benchmarks.small_arrays` times beside the examples: their rivals, their references, and scalar twins."""

import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace


@cache
def example(name: str) -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py")))
