"""Matrix products and distances."""

from itertools import pairwise

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor, TensorLike
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.common import static
from corelane_torch.lowerings.reductions import vector_norm
from corelane_torch.lowerings.registry import aten, lowers


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def matmul(x: Tensor, other: Tensor) -> Tensor:
    product = b.with_rank(x, 2) @ (other[:, None] if other.ndim == 1 else other)
    return b.squeeze(product, [axis for axis, y in ((-2, x), (-1, other)) if y.ndim == 1])


@lowers(aten.linear.default)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, b.swapaxes(weight, 0, -1))
    return product if bias is None else product + bias


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(
    x: Tensor, first: Tensor, second: Tensor, *, beta: TensorLike, alpha: TensorLike
) -> Tensor:
    if b.is_static(alpha, 1) and b.is_static(beta, 1):
        return matmul(first, second) + x
    return _scale_and_add(x, matmul(b.widen(first), b.widen(second)), beta, alpha)


@lowers(aten.addbmm.default)
def addbmm(
    x: Tensor, first: Tensor, second: Tensor, *, beta: TensorLike, alpha: TensorLike
) -> Tensor:
    return _scale_and_add(x, b.sum(b.widen(first) @ b.widen(second), 0), beta, alpha)


def _scale_and_add(x: Tensor, product: Tensor, beta: TensorLike, alpha: TensorLike) -> Tensor:
    def scaled(y: Tensor, factor: TensorLike) -> Tensor:
        if isinstance(factor, float) and y.dtype in dtypes.INTEGER:
            factor = int(factor)
        return y * b.asarray(factor, y.dtype)

    # With a beta of 0, NaN in `x` is ignored.
    total = scaled(product, alpha)
    return (total if b.is_static(beta, 0) else total + scaled(b.widen(x), beta)).astype(x.dtype)


@lowers(aten._int_mm.default)
def integer_matmul(x: Tensor, other: Tensor) -> Tensor:
    return x.astype(dtypes.int32) @ other.astype(dtypes.int32)


@lowers(aten._weight_int8pack_mm.default)
def linear_with_int8_weight(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return linear(x, b.dequantize(codes, scales), None)


@lowers(aten._scaled_mm.default)
def scaled_matmul(
    x: Tensor,
    other: Tensor,
    scale: Tensor,
    other_scale: Tensor,
    bias: Tensor | None,
    result_scale: Tensor | None,
    out_dtype: object,
    use_fast_accum: bool,
    *,
    dtype: DType,
) -> Tensor:
    """The product of 8-bit floats, with scales for each tensor, or each row and column."""
    if result_scale is not None or scale.dtype != other_scale.dtype:
        raise ConversionError("only the operands can be scaled, and by scales of one dtype")
    product = x @ other * scale * other_scale
    return (product if bias is None else product + bias.astype(product.dtype)).astype(dtype)


# For mixtures of experts, `transformers` uses its own op with dtypes that torch's op rejects.
@lowers(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_matmul(x: Tensor, weights: Tensor, offsets: Tensor | None) -> Tensor:
    """Multiplies each group of rows of `x` by its own matrix. The groups end at `offsets`."""
    if offsets is None:
        return x @ weights
    if (x.ndim, weights.ndim) != (2, 3):
        raise ConversionError("only the rows of its first operand can be grouped")
    groups = range(static(weights.shape[0], "the number of groups"))
    rows = pairwise([0, *(offsets[group] for group in groups)])
    products = b.concatenate([x[slice(*bounds)] @ weights[i] for i, bounds in enumerate(rows)])
    return b.pad(products, [(0, b.size(x, 0) - b.size(products, 0)), (0, 0)])


@lowers(aten.bilinear.default, promote="x other weight bias", widen=True)
def bilinear(x: Tensor, other: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    products = b.flatten(x[..., :, None] * other[..., None, :], -2)
    return linear(products, b.flatten(weight, 1), bias)


@lowers(aten._cdist_forward.default, aten.cdist.default)
def cdist(x: Tensor, other: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    differences = x[..., :, None, :] - other[..., None, :, :]
    if differences.shape[-1] == 0:
        return b.full(b.sizes(differences)[:-1], 0, x.dtype)
    return vector_norm(differences, p, -1, False, dtype=x.dtype)


@lowers(aten._pdist_forward.default)
def pdist(x: Tensor, p: float) -> Tensor:
    rows = b.arange(b.size(x, 0))
    pairs = b.argwhere(rows[:, None] < rows)
    return b.gather(cdist(x, x, p), [pairs[:, 0], pairs[:, 1]])
