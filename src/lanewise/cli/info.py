"""`lanewise info`: versions, and which targets work here."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from lanewise import __version__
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
)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def versions() -> dict[str, str]:
    own = {"python": platform.python_version(), "lanewise": __version__}
    return own | {package: _version(package) for package in _PACKAGES}


def describe_target(name: str) -> str:
    """The device that the target runs on. Raises `TargetError` to say why there is none."""
    if name == "cuda":
        from lanewise.devices.cuda.device import describe

        return describe()
    if name == "cpu":
        from llvmlite import binding

        return f"{platform.machine()}, {binding.get_host_cpu_name()}"
    return "an interpreter"


def _availability(name: str) -> str:
    try:
        return f"available: {describe_target(name)}"
    except TargetError as error:
        return f"unavailable: {' '.join(error.message.split())}"


def _hip() -> str:
    from lanewise.devices.hip.hiprtc import library

    found = library().exists()
    return "builds, and does not run" if found else f"source only: there is no {library()}, so set ROCM_PATH"


def info(*, include_dir: bool = False) -> int:
    if include_dir:
        print(INCLUDE_DIR)
        return 0
    choice = targets.chosen()
    sections = {
        "Versions": versions(),
        "Targets": {name: _availability(name) for name in targets.TARGETS} | {"hip": _hip()},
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
