"""`lanewise run`, and `show` for a sequence."""

import os
import pickle
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.expect import floats, same

from lanewise.cli.main import main

PROGRAM = "from support.steps import reconstruction\n\nchain = reconstruction()\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chain.py").write_text(PROGRAM)
    Path("in put").mkdir()


def test_files_and_folders_with_a_configuration(capsys):
    np.save("in put/größe.npy", floats(9))
    np.savez_compressed("b.npz", raw=floats(5), extra=1)
    os.rename("b.npz", "B.NPZ")
    Path("run.toml").write_text("[scale]\ngain = -1\n")
    assert main(["run", "chain.py:chain", "in put", "B.NPZ", "--config", "run.toml", "--streams", "3"]) == 0
    assert sorted(os.listdir("results")) == ["B.npz", "größe.npz"]
    with np.load("results/größe.npz") as result:
        same(result["hits"], -floats(9)[floats(9) < 0])
        assert result["count"] == (floats(9) < 0).sum()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["step", "scale", "positives", "summarise", "2"]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_bad_files_are_named_and_the_others_run(capsys):
    np.save("in put/objects.npy", np.array([Trap()]), allow_pickle=True)
    np.savez("in put/archive.npz", raw=np.array([Trap()]))
    Path("in put/pickled.npy").write_bytes(pickle.dumps(Trap()))
    np.savez("in put/other.npz", x=floats(3))
    np.save("in put/doubles.npy", np.ones(3))
    np.save("in put/good.npy", floats(99))
    Path("in put/short.npy").write_bytes(Path("in put/good.npy").read_bytes()[:-9])
    Path("in put/torn.npz").write_bytes(Path("in put/other.npz").read_bytes()[:-9])
    Path("in put/empty.npy").touch()
    assert main(["run", "chain.py:chain", "in put", "--output", "out"]) == 1
    assert os.listdir("out") == ["good.npz"] and not Path("unpickled").exists()
    lines = (line.split(": ", 2) for line in capsys.readouterr().err.splitlines() if line.startswith("lanewise"))
    causes = {Path(file).stem: cause for _, file, cause in lines}
    wanted = {"objects": "pickled", "archive": "pickled", "pickled": "pickled", "other": "no array `raw`"}
    wanted |= {"doubles": "f64", "short": "cut short", "torn": "cut short", "empty": "cut short"}
    assert causes.keys() == wanted.keys() and all(wanted[name] in causes[name] for name in wanted), causes


def test_a_failed_write_leaves_no_file(monkeypatch, capsys):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    np.save("a.npy", floats(3))
    assert main(["run", "chain.py:chain", "a.npy"]) == 0
    monkeypatch.setattr(np.lib.format, "write_array", full)
    assert main(["run", "chain.py:chain", "a.npy"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert os.listdir("results") == []


@pytest.mark.parametrize("spoil", [lambda: Path("a.npy").write_text("torn"), lambda: np.save("a.npy", np.ones(3))])
def test_a_failed_batch_leaves_no_earlier_result(spoil):
    for name in "abc":
        np.save(f"{name}.npy", floats(3))
    assert main(["run", "chain.py:chain", "a.npy", "b.npy", "c.npy"]) == 0
    spoil()
    np.save("b.npy", np.float32([1, 2, 3, 4]))
    assert main(["run", "chain.py:chain", "a.npy", "b.npy"]) == 1
    assert sorted(os.listdir("results")) == ["b.npz", "c.npz"]
    with np.load("results/b.npz") as result:
        assert result["count"] == 4


def test_a_run_that_cannot_start_keeps_the_earlier_results():
    np.save("a.npy", floats(3))
    assert main(["run", "chain.py:chain", "a.npy"]) == 0
    assert main(["run", "chain.py:chain", "a.npy", "--config", "absent.toml"]) == 1
    assert os.listdir("results") == ["a.npz"]


def add_a_member(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "mine")


def replace_by_a_link(path):
    path.rename("kept.npz")
    path.symlink_to("../kept.npz")


@pytest.mark.parametrize(
    "change",
    [lambda path: np.savez(path, mine=[1]), lambda path: path.write_text("mine"), add_a_member, replace_by_a_link],
)
def test_a_file_that_it_did_not_write_is_never_replaced(change, capsys):
    np.save("a.npy", floats(3))
    assert main(["run", "chain.py:chain", "a.npy"]) == 0
    change(path := Path("results/a.npz"))
    before = path.read_bytes(), path.is_symlink()
    np.save("a.npy", floats(5))
    assert main(["run", "chain.py:chain", "a.npy"]) == 2
    assert "results/a.npz, which `lanewise run` did not write" in capsys.readouterr().err
    assert (path.read_bytes(), path.is_symlink()) == before


def test_a_file_that_appears_during_the_run_is_kept(monkeypatch, capsys):
    np.save("a.npy", floats(3))
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: Path("results/a.npz").write_text("mine"))
    assert main(["run", "chain.py:chain", "a.npy"]) == 1
    assert "did not write" in capsys.readouterr().err
    assert os.listdir("results") == ["a.npz"] and Path("results/a.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["chain.py:chain", "a.npz", "-o", "."], "would replace an input"),
        (["chain.py:chain", "a.npz", "a.npy"], "would both be written"),
        (["chain.py:chain", "in put"], "holds no .npy"),
        (["chain.py:chain", "none.npy"], "does not exist"),
        (["chain.py:chain", "a.npy", "--streams", "0"], "1 or more"),
        (["chain.py:chain", "a.npy", "-o", "chain.py"], "cannot make the folder"),
        (["chain.py:other", "a.npy"], "it has chain"),
    ],
)
def test_misuse(arguments, text, capsys):
    np.save("a.npy", floats(3))
    np.savez("a.npz", raw=floats(3))
    assert main(["run", *arguments]) == 2
    assert text in capsys.readouterr().err


def test_a_configuration_is_written_in_utf_8_whatever_the_locale():
    program = """
import lanewise as lw
@lw.algorithm
def label(x: lw.i32, text: str = "Größe ℃") -> lw.i32: ...
chain = lw.Sequence(inputs={"x": lw.i32}, steps=[lw.step(label, x="x").to("y")], outputs=["y"])
"""
    Path("label.py").write_text(program, encoding="utf-8")
    command = [sys.executable, "-m", "lanewise", "show", "label.py:chain", "--as", "config"]
    environment = os.environ | {"PYTHONIOENCODING": "latin-1", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert tomllib.loads(subprocess.check_output(command, env=environment).decode()) == {"label": {"text": "Größe ℃"}}


@pytest.mark.parametrize(("kind", "text"), [("plan", "# step positives"), ("config", "gain = 2.0"), ("memory", "<svg")])
def test_show(kind, text, capsys):
    assert main(["show", "chain.py:chain", "--as", kind]) == 0
    assert text in capsys.readouterr().out
