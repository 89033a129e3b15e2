"""`lanewise info`: versions, and which targets work here."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from lanewise import __version__
from lanewise.devices.registry import TARGETS, Target
from lanewise.diagnostics.errors import TargetError
from lanewise.runtime import cache, targets

INCLUDE_DIR = Path(__file__).resolve().parents[1] / "include"
_PACKAGES = (
    "numpy",
    "ml_dtypes",
    "llvmlite",
    "z3-solver",
    "cuda-bindings",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvrtc-cu12",
    "pyopencl",
)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def versions() -> dict[str, str]:
    own = {"python": platform.python_version(), "lanewise": __version__}
    return own | {package: _version(package) for package in _PACKAGES}


def _availability(target: Target) -> str:
    try:
        return f"available: {target.describe()}" if target.open_device else target.describe()
    except TargetError as error:
        return f"unavailable: {' '.join(error.message.split())}"


def info(*, include_dir: bool = False) -> int:
    if include_dir:
        print(INCLUDE_DIR)
        return 0
    choice = targets.chosen()
    sections = {
        "Versions": versions(),
        "Targets": {name: _availability(target) for name, target in TARGETS.items()},
        "Settings": {
            "target": choice.name or "follows the arguments",
            "warp size": str(choice.warp_size),
            "cache": str(cache.folder()),
        },
    }
    for title, rows in sections.items():
        print_section(title, rows)
    return 0


def print_section(title: str, rows: Mapping[str, str]) -> None:
    print(title)
    for name, value in rows.items():
        print(f"  {name:22} {value}")
