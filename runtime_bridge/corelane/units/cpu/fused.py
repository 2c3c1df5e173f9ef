"""ONNX Runtime's own kernels for composites. A call that one cannot take runs as its body."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import Value

from corelane.ir import dtypes, ops
from corelane.ir.header import ASSERTION
from corelane.ir.module import Module
from corelane.ir.types import Spec, spec_of
from corelane.units.cpu.segment import Segment


@dataclass(frozen=True)
class FusedKernel:
    """Both functions take the composite's inputs and attributes by name; `accepts` gets specs."""

    emit: Callable[..., Any]
    accepts: Callable[..., bool]


FUSED: dict[str, FusedKernel] = {}


def fused(
    name: str, accepts: Callable[..., bool] = lambda **_: True
) -> Callable[[Callable[..., Any]], None]:
    return lambda emit: FUSED.update({name: FusedKernel(emit, accepts)})


def has_fused_kernel(module: Module, call: ops.Invoke) -> bool:
    composite = module.composite_of(call)
    if composite is None or composite.name not in FUSED:
        return False
    specs = [spec_of(operand) for operand in call.operands]
    if composite.name != ASSERTION and specs[0].dtype not in dtypes.HALF | {dtypes.float32}:
        return False
    if any(spec.size == 0 for spec in specs):
        return False
    inputs = dict(zip(composite.input_names, specs, strict=True))
    return FUSED[composite.name].accepts(**inputs, **composite.attrs)


@fused(ASSERTION)
def assertion(g: Segment, condition: Value, message: str, **_: Any) -> Any:
    g.fail_if(g("Not", condition), message)
    return condition


@fused("floor")
def floor(g: Segment, x: Value, **_: Any) -> Any:
    return g("Floor", x)


@fused("ceil")
def ceil(g: Segment, x: Value, **_: Any) -> Any:
    return g("Ceil", x)


def _over_last_axes(input: Spec, axes: Any, **others: Any) -> bool:
    rank, chosen = len(input.shape), np.atleast_1d(axes)
    trailing = input.shape[rank - len(chosen) :]
    weights = [other for other in others.values() if isinstance(other, Spec)]
    are_last = sorted(chosen % rank) == list(range(rank - len(chosen), rank))
    return are_last and all(weight.shape == trailing for weight in weights)


@fused("layer_norm", _over_last_axes)
def layer_norm(
    g: Segment, input: Value, gamma: Value, beta: Value, axes: Any, eps: float, **_: Any
) -> Any:
    return g("LayerNormalization", input, gamma, beta, axis=-np.size(axes), epsilon=eps)


@fused("rms_norm", _over_last_axes)
def rms_norm(g: Segment, input: Value, scale: Value, axes: Any, eps: float, **_: Any) -> Any:
    return g("RMSNormalization", input, scale, axis=-np.size(axes), epsilon=eps)


@fused("batch_norm")
def batch_norm(
    g: Segment, input: Value, gamma: Value, beta: Value, mean: Value, variance: Value, **attrs: Any
) -> Any:
    return g("BatchNormalization", input, gamma, beta, mean, variance, epsilon=attrs["eps"])


@fused("group_norm")
def group_norm(
    g: Segment, input: Value, weight: Value, bias: Value, num_groups: int, eps: float, **_: Any
) -> Any:
    groups = g("Reshape", input, [0, num_groups, -1])
    ones, zeros = (g.constant(np.full(num_groups, n, np.float32)) for n in (1, 0))
    normal = g("InstanceNormalization", groups, ones, zeros, epsilon=eps)
    normal = g("Reshape", normal, g("Shape", input, result=dtypes.int64))
    by_channel = [-1] + [1] * (len(g.shape(0)) - 2)
    scaled = g("Mul", normal, g("Reshape", weight, by_channel))
    return g("Add", scaled, g("Reshape", bias, by_channel))


@fused("log_softmax")
def log_softmax(g: Segment, input: Value, axis: int, **_: Any) -> Any:
    return g("LogSoftmax", input, axis=axis)


def _plain_attention(
    query: Spec, key: Spec, is_causal: bool, window_size: int, scale: float = 1, **others: Any
) -> bool:
    # ONNX lines a causal mask up with the first key and the composite with the last; and it
    # scales queries and keys by the square root of the scale.
    is_square = query.shape[2] is not None and query.shape[2] == key.shape[2]
    return not window_size and (is_square or not is_causal) and scale > 0 and "sinks" not in others


@fused("scaled_dot_product_attention", _plain_attention)
def attention(
    g: Segment, query: Value, key: Value, value: Value, attn_mask: Any = None, **attrs: Any
) -> Any:
    if attn_mask is not None:
        if spec_of(g.op.operands[3]).dtype != dtypes.bool_:
            # The kernel takes the lowest float for -inf, and gives zeros for a row of it.
            lowest = np.finfo(np.float32).min
            is_lowest = g.test("Equal", attn_mask, lowest)
            attn_mask = g("Where", is_lowest, np.nextafter(lowest, np.float32(0)), attn_mask)
        # It broadcasts a mask over batch and heads, but not over tokens.
        tokens = [g("Shape", x, start=2, end=3, result=dtypes.int64) for x in (query, key)]
        attn_mask = g("Expand", attn_mask, g("Concat", [1, 1], *tokens, axis=0))
    options: dict[str, Any] = {"is_causal": int(attrs["is_causal"]), "scale": attrs.get("scale")}
    return g("Attention", query, key, value, attn_mask, **options)
