"""However a file is saved, its kernels compute the same, and the marks of an error stand under the same text."""

import doctest
import io
import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.findings import check_file
from lanewise.cli.loading import imported

SOURCE = '''\
import lanewise as lw

n = lw.size("né")

@lw.func
def écart(é, b):
    """Différence."""
    return é - \\
        b

@lw.kernel(block=32, threads=n)
def moyenne(données: lw.Array[lw.f32, n], résultat: lw.Out[lw.f32, n]) -> None:
    é = lw.global_idx.x
    if é < n:  # déjà vu
        résultat[é] = écart(données[é], 0.5)

@lw.kernel(block=32, threads=n)
def fautif(données: lw.Array[lw.f32, n], résultat: lw.Out[lw.f32, n]) -> None:
    é = lw.global_idx.x
    if é < n:
        résultat[é] = lw.warp().reduce_sum(données[é])
'''
SAVED = {
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "bom": SOURCE.encode("utf-8-sig"),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "coding line": f"# -*- coding: latin-1 -*-\n{SOURCE}".encode("latin-1"),
    "combining accents": unicodedata.normalize("NFD", SOURCE).encode(),
    "form feeds": SOURCE.replace("\n\n", "\n\f\n").replace("déjà vu", "a\u2028b\x85c").encode(),
    "no last line end": SOURCE.rstrip().encode(),
}


def saved(folder, content):
    path = folder / "mes noyaux (é)" / "noyau 1.py"
    path.parent.mkdir()
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_kernel_runs_and_an_error_is_marked(tmp_path, form, host_target):
    path = saved(tmp_path, SAVED[form])
    with imported(path) as module:
        np.testing.assert_array_equal(module.moyenne(np.ones(3, np.float32)), [0.5] * 3)
    (error,) = check_file(path).diagnostics
    assert (error.code, error.file) == ("divergent-collective", str(path))
    line, marks = unicodedata.normalize("NFC", str(error)).split("\nhelp")[0].split("\n")[-2:]
    assert line[marks.index("^") : marks.rindex("^") + 1] == "lw.warp().reduce_sum(données[é])"


def test_names_in_any_script_compile(tmp_path, target):
    path = saved(tmp_path, SOURCE.replace("données", "数据").replace("résultat", "результат").encode())
    with imported(path) as module:
        np.testing.assert_array_equal(module.moyenne(数据=np.ones(3, np.float32)), [0.5] * 3)
    line, marks = str(check_file(path).diagnostics[0]).split("\nhelp")[0].split("\n")[-2:]
    assert (marks.index("^"), marks.count("^")) == (line.index("lw.warp"), len("lw.warp().reduce_sum(wide[é])"))


def test_editing_a_file_does_not_change_what_was_imported(tmp_path):
    path = saved(tmp_path, SOURCE.encode())
    with imported(path) as module:
        path.write_text("\n\n" + SOURCE.replace("0.5", "9.0"), encoding="utf-8")
        np.testing.assert_array_equal(module.moyenne(np.ones(3, np.float32)), [0.5] * 3)


def test_a_module_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "kernels.zip", "w") as archive:
        archive.writestr("zipped_kernels.py", SAVED["crlf"])
    monkeypatch.syspath_prepend(tmp_path / "kernels.zip")
    np.testing.assert_array_equal(__import__("zipped_kernels").moyenne(np.ones(3, np.float32)), [0.5] * 3)


def test_a_doctest():
    lines = ["import lanewise as lw", "@lw.kernel(block=1, grid=1)\n... def one(y: lw.Out[int, 1]): y[0] = 1", "one()"]
    text = "".join(f">>> {line}\n" for line in lines) + "array([1])\n"
    test, output = doctest.DocTestParser().get_doctest(text, {}, "example", None, 0), io.StringIO()
    assert doctest.DocTestRunner().run(test, out=output.write).failed == 0, output.getvalue()


def test_where_there_is_no_source_the_error_says_so():
    names = {}
    exec(SOURCE, names)
    with pytest.raises(lw.CompileError, match=r"no-source.*`moyenne`"):
        lw.check(names["moyenne"])
    piped = subprocess.run([sys.executable], input=f"{SOURCE}lw.check(moyenne)".encode(), capture_output=True)
    assert b"error[no-source]" in piped.stderr


@pytest.mark.skipif(sys.version_info < (3, 13), reason="earlier prompts keep no source")
def test_the_prompt_and_newer_syntax():
    typed = """\
import numpy, pickle, lanewise as lw
type Real = lw.f32
type Pair = lw.Array[Real, 2]
@lw.kernel(block=1, grid=1)
def add[T](x: Pair, y: lw.Mut[T, 1], z: lw.Out[T, 1]): z[0] = x[1] + y[0]

print(pickle.loads(pickle.dumps(add))(numpy.ones(2, "f"), numpy.ones(1)))
"""
    assert subprocess.check_output([sys.executable, "-i"], input=typed, text=True).strip() == "[2.]"
