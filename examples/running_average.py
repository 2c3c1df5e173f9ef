"""A small stateful model: `corelane check examples/running_average.py:build --calls 3`."""

import torch
from torch import Tensor, nn


class RunningAverage(nn.Module):
    """Encodes a frame, and compares it with a moving average of the frames before it."""

    average: Tensor
    frames: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16))
        self.register_buffer("average", torch.ones(16))
        self.register_buffer("frames", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        features = self.encoder(x)
        novelty = features - self.average
        self.average.lerp_(features.mean(dim=0), 0.25)
        self.frames.add_(1)
        return novelty


def build() -> tuple[nn.Module, dict[str, Tensor]]:
    torch.manual_seed(0)
    return RunningAverage().eval(), {"x": torch.randn(4, 8)}
