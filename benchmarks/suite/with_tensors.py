"""The problems that CuPy or PyTorch solve in a call or two. Each table maps a name to a function of the inputs."""

from benchmarks.suite.constants import SCALE


def for_cupy(cupy):
    return {
        "saxpy": lambda x, y: SCALE * x + y,
        "total": cupy.sum,
        "dot": cupy.dot,
        "matmul": cupy.matmul,
        "transpose": lambda a: cupy.ascontiguousarray(a.T),
        "histogram": lambda x: cupy.bincount(x, minlength=256),
        "scan": lambda x: cupy.cumsum(x, dtype=x.dtype),
        "positives": lambda x: x[x > 0],
    }


def for_torch(torch):
    return {
        "saxpy": lambda x, y: torch.add(y, x, alpha=SCALE),
        "total": torch.sum,
        "dot": torch.dot,
        "matmul": torch.matmul,
        "gemm": torch.matmul,
        "transpose": lambda a: a.T.contiguous(),
        "softmax": lambda a: torch.softmax(a, 1),
        "histogram": lambda x: torch.bincount(x, minlength=256),
        "scan": lambda x: torch.cumsum(x, 0, dtype=x.dtype),
        "positives": lambda x: x[x > 0],
    }
