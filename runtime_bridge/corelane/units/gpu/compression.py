"""Compressed tensors. Matmuls and embeddings read a weight's codes; other ops decompress it."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import mlx.core as mx
from xdsl.ir import SSAValue

from corelane.compiler.compressed_weights import (
    CompressedWeight,
    Rows,
    is_weight,
    matrix_behind,
    weight_of,
)
from corelane.ir import ops
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.reference.compression import along, code_range, split_blocks
from corelane.units.gpu.arrays import device_dtype, to_device
from corelane.units.gpu.indexing import checked_indices

_GROUP_SIZES = (128, 64, 32)
_STEPS = {"Sub": mx.subtract, "Mul": mx.multiply, "Add": mx.add}


def quantize(x: mx.array, scale: mx.array, offset1: mx.array, offset2: mx.array, axis: Any) -> Any:
    step, zero, low = (along(p.astype(mx.float32), axis, x.ndim) for p in (scale, offset1, offset2))
    steps = mx.nan_to_num(mx.round((x.astype(mx.float32) - low) / step))
    return mx.clip(steps + zero, *code_range(device_dtype(offset1)))


def _shift_scale(x: mx.array, scale: mx.array, offset1: mx.array, offset2: mx.array) -> Any:
    return (x.astype(mx.float32) - offset1) * scale + offset2


def dequantize(
    x: mx.array, scale: mx.array, offset1: mx.array, offset2: mx.array, axis: Any
) -> Any:
    return _shift_scale(x, *(along(p, axis, x.ndim) for p in (scale, offset1, offset2)))


def blockwise_shift_scale(data: mx.array, *parameters: mx.array) -> Any:
    blocks, each = split_blocks(data.shape, parameters[0].shape)
    result = _shift_scale(data.reshape(blocks), *(p.reshape(each) for p in parameters))
    return result.reshape(data.shape)


class _LookupWeight:
    """Any compressed weight, as bytes that index a table."""

    def __init__(self, rows: Rows) -> None:
        self._data, self._table = to_device(rows.data), to_device(rows.table)
        self._blocks = rows.blocks
        self._steps = [(_STEPS[name], to_device(values)) for name, values in rows.steps]
        self._lut: mx.array | None = None if rows.lut is None else to_device(rows.lut)

    def rows(self, chosen: Any) -> mx.array:
        x: mx.array = self._table[self._data[chosen]].reshape(self._blocks)
        for step, values in self._steps:
            x = step(x, values[chosen])
        return x if self._lut is None else self._lut[x.astype(mx.int32)]


class _QuantizedMatrix:
    """An integer matrix, as MLX's own kernels take it."""

    def __init__(self, weight: CompressedWeight, group: int) -> None:
        matrix = weight.blocked(group)
        words = matrix.data.reshape(len(matrix.data), -1).view("<u4")
        biases = matrix.bias - matrix.zero * matrix.scale
        self._arrays: Any = [to_device(x) for x in (words, matrix.scale, biases)]
        self._options: Any = {"group_size": group, "bits": matrix.bits}

    def rows(self, chosen: Any) -> mx.array:
        words, scales, biases = (x[chosen] for x in self._arrays)
        return mx.dequantize(words, scales, biases, **self._options)

    def multiply(self, x: mx.array) -> mx.array:
        return mx.quantized_matmul(x.astype(mx.float32), *self._arrays, **self._options)


_UPLOADED: WeakValueDictionary[object, _LookupWeight | _QuantizedMatrix] = WeakValueDictionary()
"""Weights on the device, so that entry points and tied layers share one copy."""


def _upload(
    module: Module, op: ops.Op, *, transposed: bool = False
) -> _LookupWeight | _QuantizedMatrix:
    constants = [value.owner for value in op.operands if isinstance(value.owner, ops.Constant)]
    key = (module, transposed, *((*c.properties.values(), c.result.type) for c in constants))
    if (uploaded := _UPLOADED.get(key)) is None:
        weight = weight_of(module, op).T if transposed else weight_of(module, op)
        is_matrix = weight.is_integer and weight.codes.ndim == 2
        group = weight.block_size(_GROUP_SIZES) if is_matrix else None
        uploaded = _UPLOADED[key] = (
            _QuantizedMatrix(weight, group) if group else _LookupWeight(weight.by_rows())
        )
    return uploaded


def compressed_kernel(
    module: Module, op: ops.Op
) -> tuple[Callable[..., mx.array], list[SSAValue]] | None:
    """If the op reads a compressed weight: a kernel that holds its codes, and its operands."""
    if is_weight(op):
        whole, shape = _upload(module, op), spec_of(op.result).shape
        return lambda: whole.rows(slice(None)).reshape(shape), []
    if isinstance(op, ops.GatherNd) and spec_of(op.operands[1]).shape[-1] == 1:
        source: Any = op.operands[0].owner
        if is_weight(source):
            return _look_up(_upload(module, source), spec_of(source.result).shape), [op.operands[1]]
    if isinstance(op, ops.Matmul) and (found := matrix_behind(op.operands[1])):
        matrix = _upload(module, found[0], transposed=not found[1])
        if isinstance(matrix, _QuantizedMatrix):
            return matrix.multiply, [op.operands[0]]
    return None


def _look_up(table: _LookupWeight | _QuantizedMatrix, shape: Any) -> Callable[[mx.array], mx.array]:
    def look_up(indices: mx.array) -> mx.array:
        result = (*indices.shape[:-1], *shape[1:])
        if not indices.size:
            return mx.zeros(result)
        return table.rows(checked_indices(indices.reshape(-1), shape[0])).reshape(result)

    return look_up
