"""Results that depend on the range or the precision in which a device takes its steps."""

import math
from typing import Any

import torch
from torch._ops import OpOverload

from corelane_testing.generate.modules.unspecified.table import (
    BATCH_NORMS,
    FLOAT32,
    aten,
    exceeds,
    is_not_finite,
    tensors_among,
    unspecified,
)

_FACTORS = "whether a sum of products is infinite or NaN depends on how it is factored"
_BIAS = "a product overflows before its bias is added, unless the device fuses the two"

_QUANTIZERS = (
    aten.fake_quantize_per_tensor_affine_cachemask,
    aten.fake_quantize_per_channel_affine_cachemask,
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams,
    aten._fake_quantize_learnable_per_tensor_affine,
    aten._fake_quantize_learnable_per_channel_affine,
    "quantized_decomposed.choose_qparams",
    "quantized_decomposed.quantize_per_tensor",
    "quantized_decomposed.quantize_per_channel",
    "quantized_decomposed.quantize_per_channel_group",
    "quantized_decomposed.quantize_per_token",
    "torchao.quantize_affine",
    "coreai.quantize",
)


@unspecified("a cast to an integer that cannot hold the value is undefined", aten._to_copy)
def _casts_out_of_range(x: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> bool:
    if not x.is_floating_point() or dtype in (None, torch.bool):
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return False
    limits = torch.iinfo(dtype)
    return not ((x > limits.min - 1.0) & (x < limits.max + 1.0)).all()


@unspecified("the code of NaN, or of a number that no integer holds, is undefined", *_QUANTIZERS)
def _has_no_code(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    return not (x.abs() < torch.iinfo(torch.int32).max).all()


@unspecified("a multiple that overflows is undefined", aten.lcm)
def _multiple_overflows(x: torch.Tensor, y: torch.Tensor, **_: Any) -> bool:
    divisor = torch.gcd(x.long(), y.long())
    return bool(((x.double() / divisor * y).abs() > torch.iinfo(torch.result_type(x, y)).max).any())


@unspecified(
    "squares leave the range of float32, which only PyTorch's CPU kernels exceed",
    *(aten.var, aten.std, aten.var_mean, aten.std_mean, aten.linalg_vector_norm, aten.norm),
    *(aten.native_layer_norm, aten.native_group_norm, *BATCH_NORMS),
)
def _squares_leave_float32(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    squares = x[x.isfinite() & (x != 0)].abs().double() ** 2
    return bool(squares.sum() > FLOAT32.max or (squares < FLOAT32.tiny).any())


@unspecified("whether a product overflows depends on its order", aten.prod, aten.cumprod)
def _product_leaves_float32(x: torch.Tensor, dim: int | None = None, *_: Any, **__: Any) -> bool:
    logs = x.abs().double().log().nan_to_num(0, 0, 0)
    extremes = (side.sum(dim).abs() for side in (logs.clamp(min=0), logs.clamp(max=0)))
    return x.is_floating_point() and any((n > -math.log(FLOAT32.tiny)).any() for n in extremes)


@unspecified(_FACTORS, aten._scaled_dot_product_flash_attention_for_cpu)
def _attends_to_nan(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> bool:
    return is_not_finite(query, key, value)


@unspecified(_FACTORS, aten.convolution, aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
def _meets_an_overflow(*operands: Any, **_: Any) -> bool:
    """A fused multiply-add does not round a huge product to the opposite infinity."""
    finite = (x.nan_to_num(0, 0, 0) for x in tensors_among(operands))
    return bool(_has_an_infinite_factor(*operands) and _terms_overflow(*finite))


@unspecified(_FACTORS, aten._trilinear, aten._softmax_backward_data, aten.convolution_backward)
def _has_an_infinite_factor(*operands: Any, **_: Any) -> bool:
    return any(x.isinf().any() for x in tensors_among(operands))


@unspecified(_FACTORS, aten._scaled_mm, aten._grouped_mm)
def _terms_overflow(*operands: Any, **_: Any) -> bool:
    """These have no float64 kernel, whose result would show it."""
    factors = (x.double() for x in tensors_among(operands) if x.is_floating_point())
    return not math.prod(max(x.abs().sum().item(), 1) for x in factors) < FLOAT32.max


@unspecified(_BIAS, aten.convolution)
def _convolution_overflows(
    x: Any, weight: Any, bias: Any, *rest: Any, op: OpOverload, coarsest: torch.dtype
) -> bool:
    return bias is not None and exceeds(op(x, weight, None, *rest), coarsest)


@unspecified(_BIAS, aten.addmm, aten.addmv, aten.baddbmm, aten.addbmm)
def _product_overflows(bias: Any, x: Any, y: Any, *, coarsest: torch.dtype, **_: Any) -> bool:
    return exceeds(x @ y, coarsest)


@unspecified("terms cancel, and only PyTorch's CPU kernel adds them in float64", aten.special_zeta)
def _has_negative_terms(s: Any, q: Any, **_: Any) -> bool:
    return bool(torch.as_tensor((q < 0) & (s % 2 == 1)).any())


@unspecified("PyTorch rounds 1 + a to 1 even in float64, and so loses a term", aten.igammac)
def _has_a_tiny_argument(a: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(((a > 0) & (a < FLOAT32.eps**2)).any())
