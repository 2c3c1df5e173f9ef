"""Quantised, palettised and sparse tensors, and the ops that expand them to floats."""

from xdsl.ir import SSAValue

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import SI32, Op, Operand, Values, require, same_dtype
from corelane.ir.types import Shape, Spec, format_shape, normalize_axis, spec_of

_FLOATS = dtypes.HALF | {dtypes.float32}
_SCALES = _FLOATS | {dtypes.float8_e8m0fnu}
_FLOAT8 = frozenset({dtypes.float8_e4m3fn, dtypes.float8_e5m2})
_CODES = _FLOAT8 | {dtypes.int4, dtypes.uint4, dtypes.int8, dtypes.uint8, dtypes.float4_e2m1fn}
_BLOCK_CODES = _CODES | _FLOATS | {dtypes.int2, dtypes.uint2, dtypes.int16, dtypes.uint16}
_UNQUANTIZED = _FLOATS | (dtypes.INTEGER - {dtypes.int8, dtypes.uint8})
_INDICES = frozenset(dtypes.UNSIGNED_BY_BITS.values())
_SPARSE = dtypes.REAL | dtypes.BOOL | _FLOAT8 | _INDICES
_SCALE = Operand(_SCALES, values=Values.SCALE)
_AXIS_OR_ALL = Operand(SI32, constant=True, values=Values.AXIS)
_VECTOR_AXIS = Operand(frozenset({dtypes.int16}), rank=0, constant=True, values=Values.AXIS)


class Compression(Op):
    """An op whose operands have different dtypes. Units must not widen them."""


class Decompress(Compression):
    """An op whose operands are smaller than its result, so it is never constant-folded."""


def _check_parameters(x: Spec, axis: int | list[int], *parameters: Spec) -> None:
    shape, rank = parameters[0].shape, len(x.shape)
    require(rank, "the input must have an axis")
    require(all(p.shape == shape for p in parameters), "scale and offsets must have one shape")
    if isinstance(axis, list):
        require(axis == list(range(rank)) and not shape, "several axes must be all, with scalars")
    else:
        size = x.shape[normalize_axis(axis, rank)]
        fits = not shape or (len(shape) == 1 and size in (None, *shape))
        require(fits, f"the scale must be a scalar, or have one element per index of axis {axis}")


def _check_blocks(shape: Shape, counts: Shape) -> None:
    fits = len(shape) == len(counts) and all(
        count == 1 or (count and size is not None and size % count == 0)
        for size, count in zip(shape, counts, strict=True)
    )
    require(fits, f"{format_shape(counts)} blocks do not divide {format_shape(shape)}")


class Quantize(Compression):
    """`round((input - offset2) / scale) + offset1`, clipped to the dtype of `offset1`. Scale and
    offsets are scalars, or vectors along the axis. Halves round to even.
    """

    name = "coreai.quantize"
    signature = {
        "input": Operand(_UNQUANTIZED),
        "scale": _SCALE,
        "offset1": Operand(_CODES, values=Values.ZERO_POINT),
        "offset2": Operand(_UNQUANTIZED, values=Values.OFFSET),
        "axis": _AXIS_OR_ALL,
    }

    @staticmethod
    def infer(x: Spec, scale: Spec, offset1: Spec, offset2: Spec, axis: int | list[int]) -> Spec:
        _check_parameters(x, axis, scale, offset1, offset2)
        same_dtype(x, offset2)
        return Spec(x.shape, offset1.dtype)


class Dequantize(Decompress):
    """`(input - offset1) * scale + offset2`. Scale and offsets are scalars, or vectors along the
    axis.
    """

    name = "coreai.dequantize"
    signature = {
        "input": Operand(_CODES),
        "scale": _SCALE,
        "offset1": Operand(_CODES, values=Values.ZERO_POINT),
        "offset2": Operand(_FLOATS, values=Values.OFFSET),
        "axis": _AXIS_OR_ALL,
    }

    @staticmethod
    def infer(x: Spec, scale: Spec, offset1: Spec, offset2: Spec, axis: int | list[int]) -> Spec:
        _check_parameters(x, axis, scale, offset1, offset2)
        same_dtype(x, offset1)
        return Spec(x.shape, offset2.dtype)


class BlockwiseShiftScale(Decompress):
    """`(data - offset1) * scale + offset2`, where each element of the scale and offsets applies to
    one block of the data.
    """

    name = "coreai.blockwise_shift_scale"
    signature = {
        "data": Operand(_BLOCK_CODES),
        "scale": _SCALE,
        "offset1": Operand(_BLOCK_CODES, values=Values.ZERO_POINT),
        "offset2": Operand(_FLOATS, values=Values.OFFSET),
    }

    @staticmethod
    def infer(data: Spec, scale: Spec, offset1: Spec, offset2: Spec) -> Spec:
        require(scale.shape == offset1.shape == offset2.shape, "scale and offsets differ in shape")
        _check_blocks(data.shape, scale.shape)
        same_dtype(data, offset1)
        return Spec(data.shape, offset2.dtype)


def _looked_up(indices: Spec, lut: Spec, axis: int) -> Spec:
    entries = 2 ** dtypes.bits(indices.dtype)
    require(lut.shape[-2:-1] == (entries,) and lut.shape[-1], f"the table needs {entries} entries")
    _check_blocks(indices.shape, lut.shape[:-2])
    shape = list(indices.shape)
    if lut.shape[-1] != 1:
        axis = normalize_axis(axis, len(shape))
        shape[axis] = (shape[axis] or 0) * (lut.shape[-1] or 0)
    return Spec(tuple(shape), lut.dtype)


class LutToDense(Decompress):
    """Each index replaced by its entry in its block's table. `lut` is (*blocks, entries, vector),
    and an entry's vector is laid along the axis.
    """

    name = "coreai.lut_to_dense"
    signature = {
        "indices": Operand(_INDICES, constant=True, stored=True),
        "lut": Operand(dtypes.REAL | _FLOAT8),
        "axis": _VECTOR_AXIS,
    }
    infer = staticmethod(_looked_up)


class Sparse(Decompress):
    """An op on sparse values. They have a dense type here; the text adds the stored count."""

    def check(self) -> None:
        super().check()
        takes_sparse = not isinstance(self, BuildSparse)
        require(not takes_sparse or stored_count(self.operands[0]) is not None, "it is not sparse")
        if self.stored_count is not None:
            readers = (
                isinstance(use.operation, LutToSparse | SparseToDense) and use.index == 0
                for use in self.result.uses
            )
            require(all(readers), "only a sparse op can read its result")


def stored_count(value: SSAValue) -> int | None:
    """The number of elements that a sparse value stores, or `None` if it is dense."""
    return value.owner.stored_count if isinstance(value.owner, Op) else None


class BuildSparse(Sparse):
    """A sparse tensor with the values, in row-major order, where the bitmask is 1."""

    name = "coreai.build_sparse_with_bitmask"
    signature = {"values": Operand(_SPARSE, rank=1), "bitmask": Operand(frozenset({dtypes.uint1}))}

    @staticmethod
    def infer(values: Spec, bitmask: Spec) -> Spec:
        require(None not in (*values.shape, *bitmask.shape), "its shapes must be static")
        return Spec(bitmask.shape, values.dtype)

    @property
    def stored_count(self) -> int | None:
        return spec_of(self.operands[0]).size


class LutToSparse(Sparse):
    """`lut_to_dense` on the stored elements of sparse indices."""

    name = "coreai.lut_to_sparse_with_bitmask"
    signature = {
        "indices": Operand(_INDICES),
        "lut": Operand(_FLOATS | _FLOAT8 | {dtypes.int8, dtypes.uint8}),
        "axis": _VECTOR_AXIS,
    }
    infer = staticmethod(_looked_up)

    @property
    def stored_count(self) -> int | None:
        return (stored_count(self.operands[0]) or 0) * (spec_of(self.operands[1]).shape[-1] or 0)


class SparseToDense(Sparse):
    """A sparse tensor, with zeros where it stores nothing."""

    name = "coreai.sparse_with_bitmask_to_dense"
    signature = {"input": Operand(_SPARSE)}
    syntax = syntax.ARROW

    @staticmethod
    def infer(x: Spec) -> Spec:
        return x
