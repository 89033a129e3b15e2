"""Which tests say something about a card, and in what order to run them."""

from collections import Counter

_SELF_TEST = "tests/cli/test_selftest.py"
_MOST_TELLING = (
    _SELF_TEST,
    "tests/devices/cuda/test_launches.py",
    "tests/kernels/",
    "tests/devices/cuda/",
    "tests/frontend/python/arrays/",
    "tests/lower/arrays/",
    "tests/runtime/arrays/frameworks/",
    "tests/docs/",
    "tests/runtime/",
    "tests/frontend/",
    "tests/sequences/",
    "tests/codegen/export/",
)
"""First what the stand-in cannot show: the real driver, warps, maths and memory, and other libraries on the card."""


def uses_the_card(item):
    fixtures = set(item.fixturenames)
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    is_for_the_stand_in = "driver" in fixtures or item.nodeid.startswith("tests/include/")
    if is_for_the_stand_in or item.get_closest_marker("nvcc") or item.get_closest_marker("rocm"):
        return False
    words = [word for value in values for word in (value if isinstance(value, tuple) else [value])]
    words = {word for word in words if isinstance(word, str)}
    if "cuda" in words:
        return True
    if words & {"cpu", "debug"}:
        return False
    if "page" in fixtures and item.nodeid.startswith("tests/docs/test_snippets.py::test_the_blocks"):
        page = item.callspec.params["page"]
        return page.name == "README.md" or "```python gpu" in page.read_text(encoding="utf-8")
    opens_it = bool(fixtures & {"gpu", "on_cuda", "host"}) or "cuda_target" in item.function.__code__.co_names
    return opens_it or item.nodeid.startswith("tests/runtime/arrays/frameworks/")


def needs_it_alone(item):
    """An actor's grid stays resident and polls. Processes take turns on a card, so it would slow all the others."""
    return item.nodeid.startswith(("tests/actors/", "tests/examples/test_actors.py"))


def most_telling_first(items):
    """After the self-test's programs come the first two cases of every test, so a run that is cut short is broad."""
    seen, keys = Counter(), {}
    for item in items:
        test = item.nodeid.partition("[")[0]
        seen[test] += 1
        rank = next((at for at, start in enumerate(_MOST_TELLING) if test.startswith(start)), len(_MOST_TELLING))
        keys[item] = seen[test] > 2 and not test.startswith(_SELF_TEST), rank
    return sorted(items, key=keys.get)
