"""Trains a small transformer under `torch.compile`, with lanewise's kernels for all but its matrix products.

The same model is trained with PyTorch's own layers in eager mode, and the losses must agree at every step.
"""

import math
from collections.abc import Callable

import layers
import norms
import torch
from torch import nn
from torch.nn import functional

TOKENS, WIDTH, HEADS, LENGTH, BATCH = 16, 32, 2, 12, 16


def torch_rotary(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


LANEWISE = {
    "rms_norm": norms.rms_norm,
    "softmax": norms.softmax,
    "rotary": layers.rotary,
    "swiglu": layers.swiglu,
    "cross_entropy": layers.cross_entropy,
}
PYTORCH = {
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax": lambda x: torch.softmax(x, -1),
    "rotary": torch_rotary,
    "swiglu": lambda x: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "cross_entropy": lambda logits, labels: functional.cross_entropy(logits.flatten(0, -2), labels.flatten()),
}


class Transformer(nn.Module):
    """One block with causal attention, between an embedding and a classifier. It gives the loss."""

    def __init__(self, kernels: dict[str, Callable]) -> None:
        super().__init__()
        self.kernels = kernels
        self.embed, self.classify = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, TOKENS)
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.gains = nn.Parameter(torch.ones(3, WIDTH))
        self.angles = nn.Buffer(torch.outer(torch.arange(LENGTH), torch.logspace(0, -2, WIDTH // HEADS // 2)))
        self.mask = nn.Buffer(torch.full((LENGTH, LENGTH), -math.inf).triu(1))

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        kernels, x = self.kernels, self.embed(tokens)
        projected = self.project(kernels["rms_norm"](x, self.gains[0]))
        q, k, v = projected.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).contiguous()
        scores = kernels["rotary"](q, self.angles) @ kernels["rotary"](k, self.angles).mT / math.sqrt(WIDTH // HEADS)
        x = x + self.merge((kernels["softmax"](scores + self.mask) @ v).transpose(1, 2).flatten(2))
        x = x + self.narrow(kernels["swiglu"](self.widen(kernels["rms_norm"](x, self.gains[1]))))
        return kernels["cross_entropy"](self.classify(kernels["rms_norm"](x, self.gains[2])), labels)


def train(kernels: dict[str, Callable], wrap: Callable, device: str, steps: int = 40) -> torch.Tensor:
    """The loss at each step. The task is to name the token before each one, which takes attention."""
    torch.manual_seed(0)
    model, batches = Transformer(kernels).to(device), torch.randint(TOKENS, (steps, BATCH, LENGTH)).to(device)
    forward, optimiser, losses = wrap(model), torch.optim.Adam(model.parameters(), lr=1e-2), []
    for tokens in batches:
        loss = forward(tokens, torch.cat([tokens[:, :1], tokens[:, :-1]], 1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ours = train(LANEWISE, lambda model: torch.compile(model, fullgraph=True), device)
    theirs = train(PYTORCH, lambda model: model, device)
    print("step  lanewise   PyTorch")
    for step in (*range(0, len(ours), 10), len(ours) - 1):
        print(f"{step:4}  {ours[step]:8.5f}  {theirs[step]:8.5f}")
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    print(f"the losses agree on {device}")
