"""Layers and signal transforms at sizes, and in forms, that OpInfo's samples leave out."""

import inspect

import pytest
import torch
from torch import nn

from corelane_testing import validate_numerical_output
from tests.support import converted_once, module

pytestmark = converted_once


def spectrogram(x):
    return torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs()


def windowed(x):
    kinds = (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window)
    windows = [kind(9, periodic) for kind in kinds for periodic in (True, False)]
    windows += [torch.hamming_window(9, False, 0.6, 0.3), torch.kaiser_window(9, True, 3.0)]
    return x * torch.stack(windows) * torch.kaiser_window(9).add(torch.blackman_window(1))


def under_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        product = x @ x.T
    with torch.no_grad():
        return product + 1


def rebinding(self, x):
    self.level = self.level * 0.5 + x
    return self.level + 1


MODELS = {
    "encoder layer": lambda: (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), [(2, 5, 8)]),
    "attention": lambda: (nn.MultiheadAttention(8, 2), [(5, 2, 8), (4, 2, 8), (4, 2, 8)]),
    "lstm cell": lambda: (nn.LSTMCell(3, 4), [(2, 3)]),
    "gru cell": lambda: (nn.GRUCell(3, 4), [(2, 3)]),
    "spectrogram": lambda: (module(spectrogram), [(1, 2000)]),
    "long transform": lambda: (
        module(lambda x: torch.fft.irfft(torch.fft.rfft(x) / 4)),
        [(2, 1030)],
    ),
    "prime length": lambda: (module(lambda x: torch.fft.irfft(x / 64, 4099)), [(2050,)]),
    "windows": lambda: (module(windowed), [(9,)]),
    "vmap": lambda: (module(lambda x: torch.vmap(torch.dot)(x, x)), [(2, 3)]),
    "autocast": lambda: (module(under_autocast), [(2, 3)]),
    "a buffer that is assigned to": lambda: (module(rebinding, level=torch.ones(2)), [(2,)]),
}


@pytest.mark.parametrize("name", MODELS)
async def test_layer(name):
    model, shapes = MODELS[name]()
    names = inspect.signature(model.forward).parameters
    inputs = {key: torch.randn(shape) for key, shape in zip(names, shapes, strict=False)}
    await validate_numerical_output(model=model.eval(), inputs=inputs, num_calls=2)


async def test_a_half_precision_input_that_is_transposed_for_a_product_and_also_added():
    """The pattern of an encoder layer, on which a rewrite of ONNX Runtime's crashed."""
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().half()
    await validate_numerical_output(model=model, src=torch.randn(2, 5, 8).half())


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.uint8], ids=str)
async def test_narrow_integers_wrap(dtype):
    def forward(x, y):
        return x * y, x // y, x % y, x.abs(), -x, x.sum(), x.sort()[0], x >> 1, x << 2, x < 300

    x, y = torch.tensor([[-32768, 32767, -128, 127, -7], [3, -2, 2, 5, 2]]).to(dtype)
    await validate_numerical_output(model=module(forward), x=x, y=y)


async def test_a_dynamic_size_of_zero():
    def forward(x):
        return x.sum(0), x.mean(0), x @ torch.ones(3, 2), x.softmax(1), x.sort(0)[0], x.reshape(-1)

    calls = [{"x": torch.randn(rows, 3)} for rows in (4, 0, 1)]
    shapes = {"x": {0: torch.export.Dim("rows", min=0)}}
    await validate_numerical_output(model=module(forward), calls=calls, dynamic_shapes=shapes)
