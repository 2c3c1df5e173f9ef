"""Factors that barely change a size, where torch's kernels have rules of their own."""

import pytest
import torch
import torch.nn.functional as F

from corelane_testing import validate_numerical_output
from tests.support import converted_once, module

pytestmark = converted_once

LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 4, 7), (1, 4, 7, 9), (1, 4, 7, 130), (1, 2, 7, 130), (1, 4, 3, 7, 9)]
)
async def test_factors_near_one_and_two(shape, channels_last):
    x = torch.randn(shape)
    if channels_last and x.ndim in LAST:
        x = x.to(memory_format=LAST[x.ndim])
    modes = ["nearest", "nearest-exact", LINEAR[x.ndim], *["bicubic"] * (x.ndim == 4)]
    names = [f"{mode} {factor}" for mode in modes for factor in (1.05, 2.04, 1.3, 0.9)]

    def forward(x):
        return [
            F.interpolate(x, scale_factor=float(n.split()[1]), mode=n.split()[0]) for n in names
        ]

    await validate_numerical_output(model=module(forward), x=x, output_names=names)
