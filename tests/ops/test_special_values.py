"""NaN, infinities, signed zeros and extremes, which OpInfo's samples seldom hold."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from corelane.errors import ExecutionError
from corelane_testing import TemporaryModelAsset, validate_numerical_output
from tests.compression.common import run
from tests.support import convert, converted_once, fails_on_torch_2_9, module

INF, NAN = float("inf"), float("nan")
VALUES = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -2.5, 1e-20, -1e-6, 30, -30, 6e4])

UNARY = """abs neg sign floor ceil trunc round frac sqrt rsqrt reciprocal exp exp2 expm1 log
    log2 log10 log1p sin tan asin atan sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid
    relu isnan isinf isfinite nan_to_num square logit"""
ACTIVATIONS = "silu softplus mish elu leaky_relu hardtanh hardsigmoid logsigmoid"
BINARY = """add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin atan2 hypot
    logaddexp eq ne lt le gt ge"""


def beyond_fp16(*values):
    reason = "it needs more range or precision than fp16 has"
    return pytest.param(*values, marks=pytest.mark.xfail_on_unit("neural_engine", reason=reason))


def each(library, names):
    """One output an op, named after it."""
    functions = [getattr(library, name) for name in names.split()]
    return {"model": module(lambda xs: [f(*xs) for f in functions]), "output_names": names.split()}


@pytest.mark.parametrize(
    "dtype", [beyond_fp16(torch.float32), torch.float16, beyond_fp16(torch.bfloat16)], ids=str
)
async def test_unary(dtype):
    await validate_numerical_output(**each(torch, UNARY), xs=[VALUES.to(dtype)], atol=1e-7)


@converted_once
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
async def test_activations(dtype):
    await validate_numerical_output(**each(F, ACTIVATIONS), xs=[VALUES.to(dtype)], atol=1e-7)


@pytest.mark.parametrize("dtype", [beyond_fp16(torch.float32), torch.float16], ids=str)
async def test_binary(dtype):
    pairs = torch.cartesian_prod(VALUES, VALUES[:-5]).to(dtype)
    await validate_numerical_output(**each(torch, BINARY), xs=list(pairs.T), atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
async def test_copysign(dtype):
    pairs = torch.cartesian_prod(VALUES, VALUES[1:-5]).to(dtype)
    await validate_numerical_output(**each(torch, "copysign"), xs=list(pairs.T), atol=1e-7)


ON_ROWS = {
    "extremes": lambda x: (
        x.max(1),
        x.min(1),
        x.argmax(1),
        x.amin(),
        x.cummax(1),
        x.median(1).values,
    ),
    "sort": lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True), x.topk(2).values),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1), x.sum(1), x.prod(1)),
    "pools": lambda x: (F.max_pool1d(x, 2, 1, 1, return_indices=True), F.avg_pool1d(x, 2)),
    "pool after relu": lambda x: F.max_pool2d(x[None, None].relu(), 2, 1, 1),
    "pool after relu, in blocks of channels": lambda x: F.max_pool2d(
        F.conv2d(x.expand(1, 16, -1, -1), torch.ones(16, 16, 1, 1)).relu(), 2, 1, 1
    ),
    "pool of zero padding": lambda x: F.max_pool2d(F.pad(x[None, None], (1, 1, 1, 1)), 2),
    "norms": lambda x: (F.layer_norm(x, (3,)), F.rms_norm(x, (3,)), x.norm(dim=1)),
    "scatter": lambda x: x[5].scatter_reduce(0, torch.arange(x.numel()) // 6, x.flatten(), "amax"),
    "conv and relu": lambda x: F.conv2d(x.expand(1, 16, -1, -1), torch.ones(16, 16, 1, 1)).relu(),
    "linear and relu": lambda x: F.linear(x, torch.ones(4, 3), torch.ones(4)).relu(),
}


@converted_once
@pytest.mark.parametrize("name", ON_ROWS)
async def test_rows(name):
    rows = [[1, NAN, 2], [NAN, 3, NAN], [-INF] * 3, [-1, -2, INF], [-INF, -3, -3], [-4, -5, -6]]
    await validate_numerical_output(model=module(ON_ROWS[name]), x=torch.tensor(rows))


@pytest.mark.parametrize("nan", [NAN, -NAN])
@pytest.mark.parametrize("name", ["signbit", "copysign"])
async def test_the_call_fails_if_it_needs_the_sign_of_a_nan(name, nan):
    model = module(lambda x: x.signbit() if name == "signbit" else torch.ones(2).copysign(x))
    with pytest.raises(ExecutionError, match=f"{name} needs the sign of a NaN"):
        await validate_numerical_output(model=model, x=torch.tensor([1, nan]))


async def test_signs_that_no_nan_decides():
    def forward(x):
        numbers = x.nan_to_num(posinf=2, neginf=-2)
        return numbers.signbit(), x.copysign(x), x.copysign(numbers), numbers.copysign(-NAN)

    await validate_numerical_output(model=module(forward), x=VALUES[:9])


@fails_on_torch_2_9("its own ldexp overflows in 2**n", AssertionError)
@pytest.mark.unit_independent
@pytest.mark.parametrize("unit", ["interpreter", "cpu", "gpu"])
def test_ldexp_with_a_power_beyond_the_range_of_floats(unit):
    x = torch.tensor([1e-30, 1e30, 0, 1, 1, 3])
    powers = torch.tensor([150, -170, 200, 2**30, -(2**30), 5], dtype=torch.int32)
    actual = run(convert(lambda x, n: x.ldexp(n), x, powers), x, powers, unit=unit)
    np.testing.assert_allclose(actual, x.ldexp(powers), rtol=1e-6)


async def test_signs_of_zeros(specialization_options):
    def forward(x):
        return -x, x.abs(), x.ceil(), x.trunc(), x.round(), x * 0, x + 0, x // 4, x.copysign(-x)

    x = torch.tensor([0.0, -0.0, -0.25, 0.25])
    program = convert(forward, x)
    program.optimize()
    with TemporaryModelAsset(program) as asset:
        async with asset.executable(specialization_options) as model:
            outputs = await model.load_function("main")({"x": x})
    for (name, actual), expected in zip(outputs.items(), forward(x), strict=True):
        assert np.signbit(actual.numpy()).tolist() == expected.signbit().tolist(), name


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (F.layer_norm(x, (4096,)), F.rms_norm(x, (4096,)), F.group_norm(x[None], 2)),
        lambda x: (x.logsumexp(1), x.mean(), x.log_softmax(1)),
        lambda x: (x.std(1), x.norm(dim=1), x * 1e-6 * 1e5),
        lambda x: (x.abs().clamp(max=1).sum(1), (x > 0).half().cumsum(1)),
        lambda x: F.scaled_dot_product_attention(*[x.reshape(1, 2, 16, 256)] * 3),
    ],
)
async def test_half_precision_does_not_overflow_where_pytorch_does_not(function):
    await validate_numerical_output(model=module(function), x=(torch.randn(2, 4096) * 300).half())


@pytest.mark.xfail_on_unit("neural_engine", reason="it holds the count in fp16")
async def test_nanmean_counts_more_elements_than_half_precision_holds():
    x = torch.tensor([0.5, NAN, 0.25]).half().repeat(40_000)
    await validate_numerical_output(model=module(lambda x: x.nanmean(0, keepdim=True)), x=x)


async def test_half_precision_overflows_where_pytorch_does():
    model = module(lambda x: (x * x) / x)
    await validate_numerical_output(model=model, x=torch.tensor([300.0, 3.0]).half())


@pytest.mark.parametrize(
    "hidden", [-INF, beyond_fp16(torch.finfo(torch.float32).min), beyond_fp16(-1e9)]
)
@pytest.mark.parametrize("mask_shape", [(3, 5), (2, 1, 1, 5), (2, 4, 3, 5), (3, 1)])
async def test_attention_with_rows_that_are_all_masked(hidden, mask_shape):
    mask = torch.where(torch.rand(mask_shape) < 0.4, hidden, 0)
    mask[0] = hidden
    q, k = torch.randn(2, 4, 3, 8), torch.randn(2, 4, 5, 8)
    model = module(lambda q, k, mask: F.scaled_dot_product_attention(q, k, k.cos(), mask))
    await validate_numerical_output(model=model, q=q, k=k, mask=mask)


@pytest.mark.xfail_on_unit("neural_engine", reason="fp16 has steps of 1/16 near 100")
async def test_norms_of_data_far_from_zero():
    model = nn.Sequential(
        nn.Identity(), module(lambda x: (F.layer_norm(x + x, (64,)), F.group_norm(x, 2)))
    )
    await validate_numerical_output(model=model, input=torch.randn(2, 4, 64) + 100)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        pytest.param(
            1e9, torch.float32, marks=fails_on_torch_2_9("it takes the first bin", AssertionError)
        ),
        (4096, torch.float16),
        (4096, torch.bfloat16),
    ],
)
async def test_a_histogram_of_one_large_number(value, dtype):
    x = torch.full((3,), value, dtype=dtype)
    await validate_numerical_output(model=module(lambda x: x.histc(5)), x=x)


async def test_margin_losses_skip_nan_and_count_repeated_labels():
    def forward(x, label, labels):
        single = F.multi_margin_loss(x, label, p=2, weight=x[0], reduction="none")
        return single, F.multilabel_margin_loss(x, labels, reduction="none")

    x = torch.tensor([[0.25, 0.5, -1], [1, 0, 0.5], [INF, INF, 0], [1, NAN, 1.5]])
    labels = torch.tensor([[1, 1, -1], [-1, 0, 2], [0, -1, 0], [0, -1, -1]])
    await validate_numerical_output(
        model=module(forward), x=x, label=torch.tensor([0, 2, 0, 0]), labels=labels
    )


async def test_zeta_of_a_huge_or_nan_exponent():
    s, q = torch.tensor([INF, INF, 6e4, NAN]), torch.tensor([0.5, 1, 1, 0])
    await validate_numerical_output(model=module(lambda s, q: torch.special.zeta(s, q)), s=s, q=q)


async def test_an_infinite_weight_of_a_transposed_convolution_reaches_only_its_own_outputs():
    weight = torch.ones(1, 1, 2, 2)
    weight[0, 0, 0, 1] = INF
    model = module(lambda x, weight: F.conv_transpose2d(x, weight, stride=2))
    await validate_numerical_output(model=model, x=torch.ones(1, 1, 2, 2), weight=weight)


@pytest.mark.parametrize(
    "members", [[NAN] * 12, [0, -1, INF] + [NAN] * 9, [-1.0] * 12, [0.5, NAN], []]
)
async def test_isin_of_special_values(members):
    model = module(lambda x, y: (torch.isin(x, y), torch.isin(x[2], y, invert=True)))
    await validate_numerical_output(model=model, x=VALUES[:9], y=torch.tensor(members))


async def test_a_dilated_window_of_only_padding():
    model = module(lambda x: [F.max_pool2d(y, 2, 1, 1, 2) for y in (x, x.relu())])
    await validate_numerical_output(model=model, x=torch.ones(1, 2, 1, 3))


async def test_a_fractional_pool_picks_the_last_nan():
    def forward(x, shifts):
        return torch.ops.aten.fractional_max_pool2d(x, [2, 2], [1, 1], shifts)

    x = torch.tensor([[[[0, NAN], [NAN, 1]], [[0, 2], [2, 1]]]])
    await validate_numerical_output(model=module(forward), x=x, shifts=torch.zeros(1, 2, 2))


@pytest.mark.parametrize("size", [(1, 3), (1, 13)])
async def test_an_antialiased_resize_keeps_an_infinity(size):
    model = module(lambda x: F.interpolate(x, size, mode="bilinear", antialias=True))
    await validate_numerical_output(model=model, x=torch.tensor([[[[1, 2, 3, 4, 5, 6, INF]]]]))


async def test_incomplete_gammas_at_their_limits():
    values = torch.tensor([NAN, INF, -1, 0, 2])
    pairs = torch.cartesian_prod(values, values)
    await validate_numerical_output(**each(torch, "igamma igammac"), xs=list(pairs.T))


async def test_the_upper_incomplete_gamma_of_a_small_argument():
    a, x = torch.cartesian_prod(torch.tensor([1e-4, 2e-3, 0.04]), torch.tensor([1e-3, 0.3, 1])).T
    model = module(lambda a, x: torch.igammac(a, x) / a)
    await validate_numerical_output(model=model, a=a, x=x)


@pytest.mark.parametrize("length", [3, 0])
async def test_a_masked_index_counts_from_the_end(length):
    model = module(lambda x, at: torch.ops.aten._unsafe_masked_index(x, at < 3, [at], 7))
    await validate_numerical_output(
        model=model, x=VALUES[5 : 5 + length], at=torch.tensor([-1, 0, 5, -9])
    )


@pytest.mark.xfail_on_unit("neural_engine", reason="the position is beyond the range of fp16")
async def test_a_bicubic_sample_far_outside_the_image():
    model = module(lambda x, at: F.grid_sample(x, at, "bicubic", "border", align_corners=True))
    at = torch.tensor([[[[0.5, 1e10], [-1e10, 0]]]])
    await validate_numerical_output(model=model, x=torch.rand(1, 1, 3, 3), at=at)
