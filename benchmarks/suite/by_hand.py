"""Launches the kernels of by_hand.cu and by_hand.cl.

Under the `cuda` target NVRTC compiles them, and they get `lw.DeviceArray`s through the same driver calls as lanewise's
own kernels. Under `opencl`, PyOpenCL launches the second file's on the same queue. Under any other, `lw.load_cuda`
translates the first's.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.suite import constants
from benchmarks.suite.kernels import SEGMENT
from benchmarks.suite.with_lanewise import zeros
from lanewise.codegen.cxx.parameters import EntryParameter
from lanewise.devices.base import ArrayArgument, Launch
from lanewise.devices.cuda import nvrtc
from lanewise.devices.cuda.device import CudaDevice
from lanewise.devices.cuda.program import CudaBinary
from lanewise.runtime import targets
from lanewise.runtime.arrays import transfer, view_of


def sources() -> dict[str, str]:
    head, *kernels = re.split(r'(?m)^(?=extern "C")', Path(__file__).with_suffix(".cu").read_text())
    numbers = {name: value for name, value in vars(constants).items() if name.isupper()}
    head = "".join(f"constexpr {type(value).__name__} {name} = {value};\n" for name, value in numbers.items()) + head
    return {re.search(r"void (\w+)", kernel)[1]: head + kernel for kernel in kernels}


@cache
def _opencl_program(queue):
    numbers = {name: value for name, value in vars(constants).items() if name.isupper()}
    options = [f"-D{name}={value}{'f' * isinstance(value, float)}" for name, value in numbers.items()]
    source = Path(__file__).with_suffix(".cl").read_text()
    return queue.cl.Program(queue.context, source).build([*options, "-cl-std=CL3.0", "-w"], cache_dir=False)


def _opencl_launcher(name, sizes, arrays, grid, block):
    choice = targets.chosen()
    queue = choice.target.device(choice.device_ordinal()).queue
    # OpenCL has a `dot` of its own.
    kernel = queue.cl.Kernel(_opencl_program(queue), {"dot": "dot_product"}.get(name, name))
    kernel.set_args(*map(np.int32, sizes), *(queue.memory.locate(view_of(name, each).address)[0] for each in arrays))
    threads = tuple(count * size for count, size in zip(grid, block, strict=True))
    return lambda: (queue.cl.enqueue_nd_range_kernel(queue.commands, kernel, threads, block), arrays[-1])[1]


def _launcher(name, sizes, arrays, threads, block=(256,)):
    """Gives a function that launches the kernel and returns its last array."""
    block, threads = (*block, 1, 1)[:3], (*threads, 1, 1)[:3]
    grid = tuple(-(-count // size) for count, size in zip(threads, block, strict=True))
    if targets.chosen().name == "opencl":
        return _opencl_launcher(name, sizes, arrays, grid, block)
    if targets.chosen().name != "cuda":
        kernel = lw.load_cuda(source=sources()[name])[name][grid, block]
        return lambda: kernel(*sizes, *arrays) or arrays[-1]
    device = CudaDevice(0)
    parameters = [EntryParameter("size", lw.i32, at) for at in range(len(sizes))]
    parameters += [EntryParameter("array", None, at) for at in range(len(arrays))]
    image = nvrtc.image(sources()[name], device.queue.context.arch, fast_math=False)
    program = device.load(CudaBinary(image, name, block, tuple(parameters), ()))
    views = [view_of(name, each) for each in arrays]
    launch = Launch(grid, sizes, (), tuple(ArrayArgument(view.address, (), (), view.owner) for view in views))
    return lambda: program.launch(launch) or arrays[-1]


def _like(array):
    return zeros(array.shape, array.dtype)


def _accumulating(name, arrays, threads, length, dtype):
    out = zeros(length, dtype)
    run = _launcher(name, arrays[0].shape, [*arrays, out], (threads,))
    if isinstance(out, np.ndarray):
        return lambda: out.fill(0) or run()
    return lambda: transfer.clear(view_of(name, out), targets.DEFAULT_STREAM) or run()


def saxpy(x, y):
    return _launcher("saxpy", x.shape, [x, y, _like(x)], x.shape)


def total(x):
    return _accumulating("total", [x], len(x), 1, np.float32)


def dot(x, y):
    return _accumulating("dot", [x, y], 1024 * 256, 1, np.float32)


def five_point(a):
    return _launcher("five_point", a.shape, [a, _like(a)], a.shape[::-1], (32, 8))


def seven_point(a):
    return _launcher("seven_point", a.shape, [a, _like(a)], a.shape[::-1], (32, 4, 4))


def black_scholes(price, strike, years):
    call = _like(price)
    run = _launcher("black_scholes", price.shape, [price, strike, years, call, _like(price)], price.shape)
    return lambda: (call, run())


def mandelbrot(side):
    return _launcher("mandelbrot", (side,), [zeros((side, side), np.int32)], (side, side), (32, 8))


def matmul(a, b):
    return _launcher("matmul", (*a.shape, b.shape[1]), [a, b, _like(a)], a.shape, (16, 16))


def transpose(a):
    return _launcher("transpose", a.shape, [a, _like(a)], (a.shape[1], -(-len(a) // 32) * 8), (32, 8))


def softmax(a):
    return _launcher("softmax", a.shape[1:], [a, _like(a)], (256 * len(a),))


def nbody(x, y, z, mass):
    return _launcher("nbody", x.shape, [x, y, z, mass, zeros((3, len(x)), np.float32)], x.shape)


def histogram(x):
    return _accumulating("histogram", [x], 1024 * 256, 256, np.int32)


def _in_three_passes(count, write, x):
    segments = -(-len(x) // SEGMENT)
    sums, starts = zeros(segments, np.int32), zeros(segments + 1, np.int32)
    passes = (
        _launcher(count, x.shape, [x, sums], (32 * segments,)),
        _launcher("offsets", sums.shape, [sums, starts], (256,)),
        _launcher(write, x.shape, [x, starts, _like(x)], (32 * segments,)),
    )
    return lambda: [launch() for launch in passes][-1], starts


def scan(x):
    return _in_three_passes("segment_sums", "scan_segments", x)[0]


def positives(x):
    run, starts = _in_three_passes("count_positives", "keep_positives", x)
    return lambda: run()[: np.asarray(starts[-1:])[0]]
