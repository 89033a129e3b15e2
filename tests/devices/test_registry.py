"""A target is one record: the rest of lanewise runs on a new one unchanged, and never looks at a target's name."""

import ast
import ctypes
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.cli.main import main
from lanewise.devices import registry
from lanewise.devices.base import Accelerator, Allocation
from lanewise.devices.registry import CPU, CUDA, TARGETS, Limits, Target
from lanewise.ir.printer import print_kernel
from lanewise.lower.arrays.schedule import gpu_schedule
from lanewise.lower.passes import CPU_PASSES, Pass

n, m = lw.sizes("n m")


def _bytes_of(array, itemsize):
    lowest = sum(min(0, stride * (extent - 1)) for extent, stride in zip(array.shape, array.strides, strict=True))
    size = itemsize + sum(abs(stride) * (extent - 1) for extent, stride in zip(array.shape, array.strides, strict=True))
    memory = (ctypes.c_char * size).from_address(array.address + lowest)
    return np.ndarray(array.shape, f"V{itemsize}", memory, -lowest, array.strides)


class ToyDevice(Accelerator):
    """An accelerator whose memory is a second part of the host's, and whose kernels are the CPU's machine code."""

    name = "toy"

    def __init__(self, ordinal):
        self.ordinal, self.loaded, self.uploads, self.waits = ordinal, 0, 0, 0

    def fingerprint(self):
        return CPU.device().fingerprint()

    def compile(self, kernel):
        return CPU.device().compile(kernel)

    def load(self, compiled):
        self.loaded += 1
        return CPU.device().load(compiled)

    def allocate(self, size, stream, *, zeroed):
        memory = np.full(size, 0 if zeroed else 0xFF, np.uint8)
        return Allocation(memory.ctypes.data, size, memory)

    def clear(self, array, size, stream):
        ctypes.memset(array.address, 0, size)

    def copy(self, target, source, itemsize, stream):
        _bytes_of(target, itemsize)[...] = _bytes_of(source, itemsize)

    def copy_in(self, address, source, stream):
        self.uploads += 1
        ctypes.memmove(address, source.ctypes.data, source.size)

    def copy_out(self, destination, address, stream):
        ctypes.memmove(destination.ctypes.data, address, destination.size)

    def new_stream(self):
        return 0, None

    def synchronize(self):
        self.waits += 1

    # Its work is done by the time that it is enqueued.
    share = finish = order_after = lambda *_: None


@pytest.fixture
def lowered():
    """The names of the kernels that went through the toy's own pass."""
    return []


@pytest.fixture
def toy(lowered, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path))
    note = Pass("note", lambda kernel: lowered.append(kernel.name) or kernel)
    target = Target(
        "toy",
        describe=lambda: "a toy",
        passes=lambda: (*CPU_PASSES, note),
        # It has too little shared memory for blocks that look back, and its passes make waits that only a CPU can run.
        schedule=lambda warp_size: replace(gpu_schedule(warp_size), look_back_length=None, bytes_for_tiles=16 << 10),
        open_device=ToyDevice,
        has_own_memory=True,
        warp_sizes=(32,),
        limits=Limits(block_threads=256, shared_bytes=20_000),
        dialect=lambda: replace(CUDA.dialect(), preambles={32: ("// the toy's preamble",)}),
        printers={"toy-ir": print_kernel},
    )
    yield registry.register(target)
    del TARGETS["toy"]


@lw.kernel(threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = 2.0 * x[i]


@lw.stencil(boundary="wrap")
def neighbours(pos: lw.GridPos, x: Array[f32, n, m], y: Out[f32, n, m]) -> None:
    y[pos] = pos.east(x) + pos.south(x)


@lw.parallel
def running_squares(x: Array[f32, n]) -> Array[f32, n]:
    return lw.scan(lambda a, b: a + b, 0.0, x * x)


def test_a_new_target_runs_a_kernel_a_stencil_and_an_array_function(toy, lowered):
    x, grid = ints(5000, low=0, high=7).astype(np.float32), floats(40, 50)
    with lw.target("toy"):
        same(double(x), 2 * x)
        same(neighbours(grid), np.roll(grid, -1, 1) + np.roll(grid, -1, 0))
        same(running_squares(x), np.cumsum(x * x))
    assert lowered[:2] == ["double", "neighbours"] and len(lowered) == toy.device().loaded > 2


def test_a_stencils_default_block_fits_a_new_target(toy):
    @lw.stencil(halo=0)
    def negated(pos: lw.GridPos, x: Array[f32, n, m, 5], y: Out[f32, n, m, 5]) -> None:
        y[pos] = -x[pos]

    with lw.target("toy"):
        same(negated(floats(7, 6, 5)), -floats(7, 6, 5))


def test_arrays_stay_on_a_new_target_and_choose_it(toy):
    with lw.target("toy"):
        x = lw.to_device(floats(8))
    y = running_squares(double(x[::-1]))
    assert repr(y) == "<DeviceArray f32[8] on toy:0>" and toy.device().uploads == 1
    close(y.numpy(), np.cumsum((2 * floats(8)[::-1]) ** 2))
    lw.synchronize()
    assert toy.device().waits == 1


def test_a_new_target_runs_a_sequence_and_refuses_actors(toy):
    class Message(lw.Struct):
        value: f32

    @lw.actor
    def echo(ctx: lw.ActorContext, message: Message) -> Message:
        return message

    steps = [lw.step(double, x="x", y="twice"), lw.step(double, x="twice", y="y")]
    with lw.target("toy"):
        same(lw.Sequence({"x": Array[f32, n]}, steps, ["y"]).run(x=floats(8))["y"], 4 * floats(8))
        assert toy.device().uploads == 1
        with fails(lw.TargetError, "unsupported-device", "actors do not run on `toy`"):
            echo.start()


def test_the_memory_of_a_new_target_is_not_taken_for_cudas(toy, gpu):
    with lw.target("toy"):
        x = lw.to_device(floats(8))
    with lw.target("cuda"):
        y = lw.zeros(8, f32)
        with fails(lw.ArgumentError, "device-mismatch", "toy:0"):
            double(x)
    with fails(lw.ArgumentError, "device-mismatch", "toy:0.*GPU 0"):
        double(x, y)
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(BufferError):
        x.__dlpack__()
    same(np.from_dlpack(x, device="cpu"), floats(8))
    y.copy_from(x)
    same(y.numpy(), floats(8))


def test_a_new_target_refuses_what_is_past_its_limits(toy):
    @lw.kernel(block=1, grid=1)
    def roomy(at: lw.Index[5001], out: Out[f32, 1]) -> None:
        memory = lw.shared(f32, 5001)
        memory[at] = 1.0
        out[0] = memory[at]

    with lw.target("toy"):
        with fails(lw.TargetError, "unsupported-device", "512 threads.*256"):
            double.options(block=512)(floats(8))
        with fails(lw.TargetError, "unsupported-device", "shared memory.*20,000"):
            roomy(3)
    with fails(lw.ArgumentError, "bad-setting", "32 on `toy`"):
        lw.target("toy", warp_size=64)
    assert toy.device().loaded == 0


def test_a_new_target_is_shown_and_listed(toy, capsys):
    assert "the toy's preamble" in double.source("toy") and "the toy's preamble" in running_squares.source("toy")
    assert double.source("toy-ir") != double.source("ir")
    assert main(["info"]) == 0
    assert "available: a toy" in capsys.readouterr().out


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="'cpu'"):
        registry.register(replace(CPU))
    assert TARGETS["cpu"] is CPU


def test_a_call_on_the_cpu_imports_no_other_target(tmp_path):
    program = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__'); print(*sys.modules)"
    script = Path(__file__).parents[2] / "benchmarks" / "first_calls" / "with_lanewise.py"
    modules = subprocess.check_output([sys.executable, "-c", program, script], text=True).split()
    others = ("devices.cuda", "devices.debug", "devices.hip", "codegen.cxx", "lower.arrays")
    assert "lanewise.devices.cpu.device" in modules
    assert not [name for name in modules if name.removeprefix("lanewise.").startswith(others)]


def _is_in_torch(function):
    return isinstance(function, ast.Attribute) and getattr(function.value, "id", None) == "torch"


def _names_used(source):
    """The lines on which a target's name is a string by itself, or a built-in record is compared with anything."""
    records = {name.upper() for name in TARGETS}
    nodes = list(ast.walk(ast.parse(source)))
    # PyTorch's devices have the same names.
    torch_calls = [node for node in nodes if isinstance(node, ast.Call) and _is_in_torch(node.func)]
    devices = {word.value for call in torch_calls for word in call.keywords if word.arg == "device"}
    for node in nodes:
        if isinstance(node, ast.Constant) and node.value in tuple(TARGETS) and node not in devices:
            yield node.lineno, node.value
        elif isinstance(node, ast.Compare | ast.MatchValue):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and part.id in records:
                    yield node.lineno, part.id.lower()


@pytest.mark.parametrize(
    "line",
    [
        "name == 'cuda'",
        "name in ('debug', other)",
        "{'cpu': 1}[name]",
        "target is CUDA",
        "device.name != CPU.name",
        "match name:\n case 'hip': pass",
    ],
)
def test_the_search_finds_each_way_to_test_for_a_target(line):
    assert list(_names_used(line))


def test_only_the_registry_and_a_targets_own_files_name_it():
    root, found = Path(lw.__file__).parent, []
    for path in sorted(root.rglob("*.py")):
        relative = path.relative_to(root).with_suffix("")
        for line, name in _names_used(path.read_text(encoding="utf-8")):
            if relative.parts != ("devices", "registry") and name not in relative.parts:
                found.append(f"{relative}.py:{line}: {name}")
    assert not found
