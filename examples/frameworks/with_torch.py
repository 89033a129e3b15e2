"""The kernels of norms.py on PyTorch's tensors: called directly, under autograd, and compiled."""

import norms
import torch
from torch.nn import functional


def ours(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return norms.softmax(norms.rms_norm(x, weight))


def theirs(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.softmax(functional.rms_norm(x, weight.shape, weight, 1e-6), -1)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((2, 8, 100), (100,))]
    cotangent = torch.randn(2, 8, 100, device=device)

    for function in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        y, expected = function(*inputs), theirs(*inputs)
        torch.testing.assert_close(y, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each, inputs, cotangent) for each in (y, expected)))
    print(f"softmax, RMSNorm and their gradients agree with PyTorch's on {device}")
