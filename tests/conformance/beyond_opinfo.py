"""A model and its inputs for lowerings that one typical sample of each OpInfo op does not reach."""

import torch
import torch.nn.functional as F
import torchao.quantization.quant_primitives as torchao
from torch import nn

from tests.ops.test_core_aten import of_average
from tests.ops.test_fake_quantization import FORMS, PT2E, SCALES, ZEROS
from tests.ops.test_layers import under_autocast, windowed

aten, prims = torch.ops.aten, torch.ops.prims
X, IMAGES, VOLUMES = torch.randn(3, 4), torch.randn(2, 3, 4, 5), torch.randn(1, 2, 3, 3, 3)
LABELS, BAGS = torch.tensor([[1, 0, -1, 0]] * 3), torch.tensor([0, 2, 1, 1])
INT8, E4M3 = (-128, 127, torch.int8), torch.float8_e4m3fn


def per_tensor(x):
    settings = *PT2E.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8), *INT8
    codes = PT2E.quantize_per_tensor.tensor(x, *settings)
    return PT2E.dequantize_per_tensor.tensor(codes, *settings)


def per_channel(x):
    settings = SCALES, ZEROS, 0, *INT8
    return PT2E.dequantize_per_channel(PT2E.quantize_per_channel(x, *settings), *settings)


def per_group(x):
    settings = SCALES[:, None].repeat(1, 2), torch.ones(3, 2), *INT8, 2
    codes = PT2E.quantize_per_channel_group(x, *settings)
    return PT2E.dequantize_per_channel_group(codes, *settings, torch.float32)


def affine(x):
    settings = (1, 4), SCALES, ZEROS, torch.int8
    return torchao.dequantize_affine(torchao.quantize_affine(x, *settings), *settings)


def fake_with_masks(x):
    one, limits = torch.ones(1).long(), (-8, 7)
    return (
        aten.fake_quantize_per_tensor_affine_cachemask(x, 0.1, 3, *limits)[0],
        aten.fake_quantize_per_channel_affine_cachemask(x, SCALES, ZEROS, 0, *limits)[0],
        aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams(
            x, SCALES[:1], ZEROS[:1], one, *limits
        )[0],
    )


def fourier(x):
    spectrum = prims.fft_c2c(prims.fft_r2c(x, dim=[1], onesided=True), dim=[0], forward=False)
    return prims.real(spectrum), prims.fft_c2r(spectrum, dim=[1], last_dim_size=4)


def convolution_backward(gradient, x, weight):
    geometry = [2, 1], [1, 1], [1, 1], False, [0, 0], 1
    return aten.convolution_backward(gradient, x, weight, [2], *geometry, [True] * 3)


def sizes(x):
    count = torch.sym_sum([x.shape[0], x.shape[1], aten.sym_stride(torch.zeros(x.shape), 0)])
    return prims.iota(count, start=1, step=2, dtype=torch.int32, device="cpu", requires_grad=False)


BEYOND_OPINFO = {
    **{name: (form, torch.randn(4, 3, 64)) for name, form in FORMS.items()},
    **{f.__name__: (f, X) for f in (per_tensor, per_channel, per_group, affine, fake_with_masks)},
    **{f.__name__: (f, X) for f in (fourier, sizes, under_autocast)},
    "windows": (windowed, torch.randn(9)),
    "lstm": (nn.LSTM(4, 3, bidirectional=True), X),
    "gru": (nn.GRU(4, 3), X),
    "tanh rnn": (nn.RNN(4, 3), X),
    "relu rnn": (nn.RNN(4, 3, nonlinearity="relu"), X),
    "instance norm": (nn.InstanceNorm2d(3, affine=True), IMAGES),
    "flash attention": (
        lambda *qkv: aten._scaled_dot_product_flash_attention_for_cpu(*qkv)[0],
        *torch.randn(3, 1, 2, 3, 4),
    ),
    "convolution": (
        lambda x, w: aten.convolution(x, w, None, [1], [1], [1], False, [0], 1),
        *(X[None], torch.randn(2, 3, 2)),
    ),
    "convolution backward": (
        convolution_backward,
        *(torch.randn(2, 2, 2, 5), IMAGES, torch.randn(2, 3, 3, 3)),
    ),
    "average pool backward": (of_average, IMAGES),
    "adaptive pool backward": (
        lambda x: aten._adaptive_avg_pool2d_backward(x[..., :3, :2], x),
        IMAGES,
    ),
    "scaled product": (
        lambda x, y, a, b: torch._scaled_mm(x.to(E4M3), y.t(), a, b, out_dtype=torch.float32),
        *(X, torch.randn(2, 4).to(E4M3), torch.tensor(0.3), torch.tensor(1.7)),
    ),
    "grouped product": (
        lambda x, y: torch._grouped_mm(x, y, torch.tensor([1, 3]).int()),
        *(torch.randn(3, 8).bfloat16(), torch.randn(2, 8, 8).bfloat16()),
    ),
    "affine grid": (lambda x: F.affine_grid(x, [2, 1, 3, 4], False), torch.randn(2, 2, 3)),
    "margin loss": (lambda x: aten.multilabel_margin_loss_forward(x, LABELS, 0)[0], X),
    "bags": (lambda x: aten._embedding_bag_forward_only(x, BAGS, BAGS[:2])[0], X),
    "padding": (
        lambda x: (aten.reflection_pad3d(x, [1] * 6), aten.replication_pad2d(x[0], [2] * 4)),
        VOLUMES,
    ),
    "medians": (lambda x: (x.median(), x.nanmedian()), X),
    "distinct values": (lambda x: (x.unique(return_counts=True), x.unique_consecutive()), X),
    "shapes": (lambda x: (prims.split_dim(x, 1, 2), prims.collapse(x, 0, 1)), X),
    "resize": (lambda x: x.clone().resize_(2, 3), X),
    "dtype of another": (lambda x, y: x.to(y), X, X.half()),
}
OPTIONS = {"flash attention": {"other_sizes": False}}
"""This private op kills the process if the heads do not fit, even in the call that export makes."""
