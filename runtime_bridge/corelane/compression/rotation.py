"""Rotate a layer's inputs and its weight by the same orthogonal matrix, which changes no result.

The rotation mixes each block of input channels, so no weight stands out from the rest of its row.
One scale then serves a whole row, and the bits that block scales would take can go to the codes.
"""

from functools import cache

import numpy as np

from corelane.compression.weights import LayerWeight, Reader
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import Builder, refine, rewriting
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.rewrite import setting

_BLOCKS = (64, 16)
"""Powers of four, whose matrices are exact in any float dtype."""


def rotation_block(weight: LayerWeight) -> int | None:
    """The number of input channels that are mixed with each other, if any number suits."""
    return next((n for n in _BLOCKS if weight.shape[weight.inputs[0]] % n == 0), None)


def why_not_rotatable(weight: LayerWeight) -> str | None:
    if not rotation_block(weight):
        return f"{_BLOCKS[-1]} does not divide its {weight.shape[weight.inputs[0]]} inputs"
    for reader in weight.readers:
        if reader.calls:
            return "it is used inside a composite"
        if not (reader.is_whole and reader.inputs == weight.inputs and _can_rotate(reader)):
            return f"{reader.op.short_label} cannot take it rotated"
    return None


def _can_rotate(reader: Reader) -> bool:
    op, shapes = reader.op, [spec_of(value).shape for value in reader.op.operands]
    if isinstance(op, ops.GatherNd):
        return (shapes[1][-1] or len(shapes[0])) < len(shapes[0])
    if isinstance(op, ops.Conv):
        return bool(setting(op, "groups") == 1 and shapes[1][1] != 1)
    return isinstance(op, ops.Matmul) and reader.operand == 1


@cache
def _matrix(size: int) -> Array:
    """A Hadamard matrix. Its rows' signs (Rudin and Shapiro's) spread out a constant input too."""
    index = np.arange(size)
    parity = (
        np.bitwise_count(index[:, None] & index) + np.bitwise_count(index & index >> 1)[:, None]
    )
    return np.asarray(np.where(parity % 2, -1, 1) / size**0.5)


def rotate_columns(matrix: Array, weight: LayerWeight, *, back: bool = False) -> Array:
    """Rotate each row, whose elements are ordered as those of an output channel of the weight."""
    size = rotation_block(weight) or 1
    rotation = _matrix(size).T if back else _matrix(size)
    taps = weight.columns // weight.shape[weight.inputs[0]]
    blocks = matrix.astype(float).reshape(-1, size, taps)
    rotated = blocks[..., 0] @ rotation if taps == 1 else rotation.T @ blocks
    return np.asarray(rotated.reshape(matrix.shape))


def rotate_layers(module: Module, weight: LayerWeight) -> None:
    """Rewrite the layers that use the weight, to suit its rotated form."""
    rotation = _matrix(rotation_block(weight) or 1)
    for op in (reader.op for reader in weight.readers):
        if isinstance(op, ops.GatherNd):
            assert op.parent is not None
            readers = list(op.result.uses)
            with Builder(module, op.parent, op.next_op, op.location).active():
                rows = _along_last_axis(Tensor(op.result), rotation.T)
            for use in readers:
                use.operation.operands[use.index] = rows.value
        else:
            rotate = _along_channels if isinstance(op, ops.Conv) else _along_last_axis
            x, shape = Tensor(op.operands[0]), spec_of(op.operands[1]).shape
            axis, size = (1, shape[1]) if isinstance(op, ops.Conv) else (x.ndim - 1, shape[-2])
            with rewriting(module, op):
                known = refine(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
                op.operands[0] = rotate(known, rotation).value


def _along_last_axis(x: Tensor, rotation: Array) -> Tensor:
    *batch, width = sizes = b.sizes(x)
    blocks = b.reshape(x, [b.product(batch), width // len(rotation), len(rotation)])
    return refine(b.reshape(blocks @ b.constant(rotation, x.dtype), sizes), x.shape)


def _along_channels(x: Tensor, rotation: Array) -> Tensor:
    groups, ones = (x.shape[1] or 0) // len(rotation), [1] * (x.ndim - 2)
    filters = np.tile(rotation.T, (groups, 1)).reshape(-1, len(rotation), *ones)
    return b.conv(x, b.constant(filters, x.dtype), ones, ones, groups)
