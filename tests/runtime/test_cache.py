"""The disk cache saves compiling, and whatever happens to its folder, it never changes a result."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.snippets import snippet

import lanewise as lw
from lanewise.definitions.driver import pipeline
from lanewise.runtime import cache

SCRIPT = """\
import sys
import lanewise as lw
from helpers import GAIN, scaled

@lw.kernel(block=2, grid=1)
def fill(y: lw.Out[lw.f32, 2]) -> None:
    y[lw.thread_idx.x] = scaled(lw.thread_idx.x) + GAIN

print(*fill(), "compiled" if "lanewise.definitions.driver.pipeline" in sys.modules else "loaded")
"""
HELPERS = "import lanewise as lw\nGAIN = 10.0\n@lw.func\ndef scaled(v):\n    return 2 * v\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def start(tmp_path, folder):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helpers.py").write_text(HELPERS)
    return lambda: subprocess.Popen(
        [sys.executable, "-B", "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def compiles(folder, monkeypatch):
    """Defines one kernel anew, runs it, and tells whether it had to be checked."""
    checked, check = [], pipeline.check
    monkeypatch.setattr(pipeline, "check", lambda kernel: checked.append(kernel) or check(kernel))
    kernel, _ = snippet("if i < n:\n    y[i] = v + 1")

    def run():
        checked.clear()
        x, y = np.arange(5, dtype=np.int32), np.zeros(5, np.int32)
        kernel.options()(x, y, 0, 0)
        np.testing.assert_array_equal(y, x + 1)
        return bool(checked)

    return run


def entries(folder):
    return sorted(folder.glob("*/*"))


def test_eight_processes_fill_it_at_once(start, folder):
    outputs = [process.communicate()[0] for process in [start() for _ in range(8)]]
    assert {output.rpartition(" ")[0] for output in outputs} == {"10.0 12.0"}
    assert start().communicate()[0] == "10.0 12.0 loaded\n"
    assert not [path for path in entries(folder) if "partial" in path.name]


def test_a_changed_helper_constant_or_compiler_compiles_again(start, tmp_path):
    package = Path(shutil.copytree(Path(lw.__file__).parent, tmp_path / "lanewise"))
    assert start().communicate()[0] == "10.0 12.0 compiled\n"
    for path, old, new, expected in [
        (tmp_path / "helpers.py", "2 * v", "3 * v", "10.0 13.0 compiled\n"),
        (tmp_path / "helpers.py", "10.0", "20.0", "20.0 23.0 compiled\n"),
        (package / "devices/cpu/pool.ll", "\n", "\n\n", "20.0 23.0 compiled\n"),
    ]:
        path.write_text(path.read_text().replace(old, new))
        assert start().communicate()[0] == expected


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"\xff" + data[-8:] + b"!"],
    ids=["empty", "truncated", "changed"],
)
def test_a_damaged_entry_is_replaced(compiles, folder, spoil):
    assert [compiles(), compiles()] == [True, False]
    for path in entries(folder):
        path.write_bytes(spoil(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_key_is_not_served(folder):
    cache.store(cache.key_of("a"), "a")
    (first,) = entries(folder)
    cache.store(cache.key_of("b"), "b")
    (second,) = set(entries(folder)) - {first}
    shutil.copy(first, second)
    assert (cache.load(cache.key_of("a")), cache.load(cache.key_of("b"))) == ("a", None)


def test_a_folder_that_cannot_be_written_only_costs_time(compiles, folder):
    folder.write_text("a file stands in its way, which stops root too")
    assert [compiles(), compiles()] == [True, True]


def test_a_full_disk_leaves_nothing_behind(folder):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    key = cache.key_of("large")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        cache.store(key, bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert cache.load(key) is None and entries(folder) == []


def test_it_is_private(compiles, folder, monkeypatch):
    compiles()
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}
    for path in entries(folder):
        path.chmod(0o620)
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compiles()


def test_it_keeps_to_its_size_and_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 16 * 3500)
    keys = [f"00{number:062}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.store(key, bytes(1000))
        os.utime(entries(folder)[-1], (age, age))
    (folder / "0/notes.txt").write_text("not lanewise's")
    cache.load(keys[0])
    cache.store(keys[3], bytes(1000))
    assert [cache.load(key) is not None for key in keys] == [True, False, True, True]
    assert (folder / "0/notes.txt").exists()
