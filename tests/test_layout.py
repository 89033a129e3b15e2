"""The tests mirror the source, and no import cycle runs through a whole package."""

from pathlib import Path

import grimp

import lanewise as lw

TESTS, SOURCE = Path(__file__).parent, Path(lw.__file__).parent
ACROSS_THE_PRODUCT = {"card", "docs", "examples", "fuzz", "kernels"}
LARGEST_CYCLE = 6


def test_each_folder_of_tests_has_its_source():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.glob("*/**/test_*.py")}
    mirrors = {folder for folder in folders if folder.parts[0] not in ACROSS_THE_PRODUCT}
    sources = {path.relative_to(SOURCE).with_suffix("") for path in SOURCE.rglob("*")}
    assert mirrors - sources == set()


def test_import_cycles_are_small():
    """Imports within functions and for type checking count too."""
    graph = grimp.build_graph("lanewise", cache_dir=None)
    for module in graph.modules:
        cycle = {module} | graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
        assert len(cycle) <= LARGEST_CYCLE, f"{module} is in a cycle with {sorted(cycle)}"
