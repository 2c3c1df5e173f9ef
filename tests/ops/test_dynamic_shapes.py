"""Exported once, and run at other sizes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from corelane.errors import InputError
from corelane_testing import validate_numerical_output
from tests.support import converted_once, fails_on_torch_2_9, module

pytestmark = converted_once

WEIGHT = torch.linspace(-1, 1, 54).reshape(3, 2, 3, 3)

ON_IMAGES = {
    "size arithmetic": lambda x: (
        x[..., : x.shape[3] // 2] * (x.shape[2] % 3) + torch.sym_max(x.shape[2], 9)
    ),
    "min of sizes": lambda x: torch.arange(torch.sym_min(x.shape[2], x.shape[3])) * x.sum(),
    "float sizes": lambda x: x[..., : torch.sym_int(x.shape[3] * 0.7)] / x.shape[2] ** 0.5,
    "flatten": lambda x: x.flatten(2).transpose(1, 2).reshape(x.shape[0], -1),
    "conv": lambda x: F.conv_transpose2d(
        F.conv2d(x, WEIGHT, stride=2, padding=1), WEIGHT, stride=2
    ),
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "avg pool": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive pools": lambda x: (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, 3)),
    "resize by factor": lambda x: (
        F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, scale_factor=2, mode="bicubic"),
    ),
    "resize to size": lambda x: F.interpolate(
        x, (x.shape[3], 5), mode="bilinear", align_corners=True
    ),
    "pad": lambda x: (F.pad(x, (0, -x.shape[3] % 4)), F.pad(x, (2, 1, -1, 3), "reflect")),
    "norms": lambda x: (
        F.group_norm(x, 2),
        F.instance_norm(x),
        x.var((2, 3)),
        F.layer_norm(x, x.shape[2:]),
    ),
    "attention": lambda x: F.scaled_dot_product_attention(
        x, x[:, :, 1:], x[:, :, 1:], is_causal=True
    ),
    "sort": lambda x: (
        x.sort(2, descending=True),
        x.topk(3),
        x.median(3),
        x.cumsum(2),
        x.logcumsumexp(3),
    ),
    "search": lambda x: torch.searchsorted(x.sort().values, x.flip(3).contiguous()),
    "triangles": lambda x: (x.tril(1), x.diagonal(1, 2, 3), x.roll(2, 3), x.repeat(1, 1, 2, 1)),
    "slices": lambda x: (x[:, :, -1], x[..., 1::2], x[..., -3:-1], x.unfold(3, 3, 2)),
    "scatter": lambda x: x.scatter_add(3, x.argsort(3) // 2, x).gather(
        2, x.argmax(2, keepdim=True)
    ),
    "put": lambda x: x.flatten().index_put(
        (torch.arange(x.shape[3]) // 2,), x[0, 0, 0], accumulate=True
    ),
    "masks": lambda x: (
        x[x > 0],
        x.nonzero(),
        x.masked_select(x < 0).sum(),
        x[:, :, x[0, 0, :, 0] > 0],
    ),
    "empty selection": lambda x: (
        x[x > 99],
        x[x > 99].sum(),
        x[x > 99].mean(),
        (x[x > 99] > 0).all(),
    ),
    "masked write": lambda x: x.index_put((x > 0,), x[x > 0] * 2),
    "repeat_interleave": lambda x: x.repeat_interleave((x[0, 0, 0] > 0).long() + 1, 3),
    "join": lambda x: torch.cat([x.nonzero_static(size=2), torch.ones(2, 1).long()], 1),
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "unique along an axis": lambda x: (x[0] > 0.8).int().unique(True, True, True, dim=2),
    "antialias": lambda x: (
        F.interpolate(x, (6, 4), mode="bicubic", antialias=True),
        F.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True),
    ),
    "kernel": lambda x: (
        F.conv2d(x, x[:2, :1, ::3, ::2], stride=(1, 2), padding=2, dilation=(2, 1), groups=2),
        F.conv1d(x[0], x[0, :, :, ::3], padding="same", dilation=2),
        F.conv_transpose2d(x, x[:2, :, ::3, ::2], stride=2, padding=1),
    ),
    "aranges": lambda x: (torch.arange(x.shape[2], 1, -2), torch.arange(0.5, x.shape[3], 0.75)),
}


ASSUMES_PARITY = fails_on_torch_2_9("export assumes an even size for ceil_mode", InputError)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=ASSUMES_PARITY if x == "max pool" else ()) for x in ON_IMAGES]
)
async def test_other_sizes(name):
    # Exact in fp16, so that rounding the input cannot reorder it.
    calls = [
        {"x": torch.randn(n, 2, h, w).half().float()}
        for n, h, w in ((3, 8, 10), (2, 13, 7), (4, 6, 20))
    ]
    shapes = {"x": dict.fromkeys((0, 2, 3), Dim.DYNAMIC)}
    await validate_numerical_output(
        model=module(ON_IMAGES[name]), calls=calls, dynamic_shapes=shapes
    )


@fails_on_torch_2_9("export refuses a recurrent layer that is the whole model", ValueError)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}, {"bias": False}]
)
async def test_recurrent_layers(kind, options):
    await validate_numerical_output(model=kind(3, 4, **options).eval(), input=torch.randn(5, 2, 3))


@fails_on_torch_2_9("export refuses a recurrent layer that is the whole model", ValueError)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True, "proj_size": 2}),
        (nn.GRU, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
    ],
)
async def test_recurrent_layers_of_any_length(kind, options):
    await validate_numerical_output(
        model=kind(3, 4, **options).eval(),
        input=torch.randn(5, 2, 3),
        dynamic_shapes={"input": {0: Dim("first", min=1, max=30), 1: Dim("second", min=1)}},
    )


@pytest.mark.slow
async def test_fourier_transforms_of_any_length():
    def forward(x):
        spectrum = torch.fft.rfft(x, norm="ortho")
        return spectrum, torch.fft.irfft(spectrum * 1j, x.shape[1], norm="ortho")

    await validate_numerical_output(
        model=module(forward),
        calls=[{"x": torch.randn(1, n)} for n in (12, 511, 513, 48_017)],
        dynamic_shapes={"x": {1: Dim.AUTO}},
        other_sizes=False,
        unit=["interpreter", "cpu", "gpu"],
    )


async def test_an_empty_batch_is_padded_by_reflection():
    await validate_numerical_output(
        model=module(lambda x: F.pad(x, (1, 2), "reflect")),
        x=torch.ones(0, 3, 4),
        dynamic_shapes={"x": {2: Dim.AUTO}},
        other_sizes=False,
    )


async def test_a_size_that_turns_out_to_be_zero():
    await validate_numerical_output(
        model=module(lambda x: torch.special.chebyshev_polynomial_t(x, x.round())),
        x=torch.ones(0, 3, 4),
        dynamic_shapes={"x": {1: Dim.AUTO, 2: Dim.AUTO}},
        other_sizes=False,
    )


async def test_an_assumption_that_export_made_about_a_size_is_checked():
    model = module(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    options = {"model": model, "x": torch.ones(4), "dynamic_shapes": {"x": {0: Dim.AUTO}}}
    await validate_numerical_output(**options, calls=[{"x": torch.ones(6)}])
    with pytest.raises(InputError, match=r"export assumed x.shape\[0\] % 2 == 0, but .x. is \[5\]"):
        await validate_numerical_output(**options, calls=[{"x": torch.ones(5)}])
