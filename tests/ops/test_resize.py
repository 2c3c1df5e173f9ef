"""Factors that barely change a size, where torch's kernels have rules of their own."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from corelane_testing import OpTest, validate_numerical_output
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


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
async def test_bytes_are_rounded_as_torch_rounds_them(mode, is_dynamic):
    def forward(x):
        return [
            F.interpolate(x, (7, 19), mode=mode),
            F.interpolate(x, (12, 5), mode=mode, antialias=True),
            F.interpolate(x, (3, 30), mode=mode, align_corners=True),
        ]

    shapes = [(1, 3, 12, 16), (1, 3, 40, 5)][: 1 + is_dynamic]
    test = OpTest(
        module(forward),
        calls=[(torch.randint(256, shape, dtype=torch.uint8),) for shape in shapes],
        dynamic_shapes={"x": dict.fromkeys((2, 3), Dim.DYNAMIC)} if is_dynamic else None,
    )
    assert is_dynamic or "f64" not in str(test.program)
    await test.assert_matches_eager_async()
