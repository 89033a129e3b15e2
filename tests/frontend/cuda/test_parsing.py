"""Parsing: where things were written, and which kernels an error touches."""

import codecs

import pytest
from clang.cindex import CursorKind

from lanewise.frontend.cuda import headers
from lanewise.frontend.cuda.cursors import descendants
from lanewise.frontend.cuda.parsing import Options, parse
from lanewise.runtime.cache import folder


def kernel(source):
    return next(each for each in source.unit.cursor.get_children() if each.spelling == "k")


TEXT = "/* é */ __global__ void k(int* x) { /* été */\tx[0] = 1;\n\t/* ü */ x[1] = 2; }\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("latin-1"),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
    ],
    ids=["UTF-8", "Latin-1", "BOM and CRLF", "UTF-16"],
)
def test_spans_count_characters_however_the_file_is_saved(tmp_path, content):
    (path := tmp_path / "my kernels.cu").write_bytes(content)
    source = parse(path, cache=folder())
    spans = [source.span(each) for each in descendants(kernel(source)) if each.kind == CursorKind.BINARY_OPERATOR]
    assert [(span.line, span.text) for span in spans] == [(1, "x[0] = 1"), (2, "x[1] = 2")]
    assert [span.source_line for span in spans] == TEXT.splitlines()


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "vendor::barrier<3>();"),
        ("__device__ void wait() { vendor_wait(); }", "wait();"),
        ("__device__ void wait(vendor_t) {}", "wait(1);"),
        ("typedef vendor_t word;", "x[0] = sizeof(word);"),
        ("constexpr int size = VENDOR_SIZE;", "x[size] = 0;"),
        ("struct S { vendor_t a; int b; };", "S s; s.b = 1;"),
        ("struct S : Vendor { int b; };", "x[0] = sizeof(S);"),
        ("enum { size = VENDOR_SIZE, next };", "x[next] = 0;"),
        ("template <class T> __device__ void wait(T t) { t.vendor_wait(); }", "wait(1);"),
        ("struct S { __device__ S() { vendor_wait(); } };", "S s;"),
        ("struct S { __device__ ~S() { vendor_wait(); } };", "S s;"),
        ("struct S { int a = vendor_value(); };", "S s;"),
        ("#define WAIT() vendor_wait()", "WAIT();"),
    ],
)
def test_an_error_reaches_the_kernel_that_depends_on_it(before, body):
    source = parse("a.cu", text=f"{before}\n__global__ void k(int* x) {{ {body} }}", cache=folder())
    assert source.first_error(kernel(source)) is not None


def test_other_errors_leave_a_kernel_alone():
    text = """
        #include "absent.h"
        struct S { int a; void print() { vendor_print(a); } };
        template <class T> __device__ T twice(T a) { return a + a; }
        __global__ void other(vendor_t x) {}
        __global__ void k(S* x) { x->a = twice(x->a); }
        int main() { vendor_start(); }
    """
    source = parse("a.cu", text=text, cache=folder())
    assert source.missing_headers == ["absent.h"] and len(source.errors) == 4
    assert source.first_error(kernel(source)) is None


def test_every_header_parses():
    names = [path.relative_to(headers.INCLUDE) for path in headers.INCLUDE.rglob("*.*h")]
    names = [name.relative_to("libc") if name.parts[0] == "libc" else name for name in names]
    names += [path for path, _ in headers.forwarding_headers()]
    text = "".join(f"#include <{name}>\n" for name in [*names, "complex", "thread"])
    assert parse("a.cu", text=text, cache=folder()).errors == []


def test_a_name_of_the_standard_library_that_was_not_included_is_free():
    text = "#include <vector>\nusing namespace std;\nconst int setw = 3;\n__global__ void k(int* x) { *x = setw; }"
    assert parse("a.cu", text=text, cache=folder()).errors == []


def test_the_toolkit_is_left_out_and_the_users_headers_are_listed(tmp_path):
    for name, text in {"kit/cuda_runtime.h": "", "kit/crt.h": "#error", "own/size.h": "#define B (A + 1)"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    options = Options(include=(str(tmp_path / "kit"), str(tmp_path / "own")), define=("A=2",))
    source = parse("a.cu", options, text="#include <crt.h>\n#include <size.h>\nstatic_assert(B == 3);", cache=folder())
    assert [each.message for each in source.errors] == ["'crt.h' file not found"]
    assert source.files == ["a.cu", str(tmp_path / "own" / "size.h")]


def test_a_damaged_precompiled_header_is_dropped(tmp_path):
    path = headers.precompiled(headers.RUNTIME_PRELUDE, "c++17", tmp_path)
    path.write_bytes(path.read_bytes()[:1000])
    assert parse("a.cu", text="__global__ void k() { __syncwarp(); }", cache=tmp_path).errors == []
    assert not path.exists()
