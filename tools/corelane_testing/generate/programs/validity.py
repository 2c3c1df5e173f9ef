"""Rule out ops that corelane runs, but that Core AI's dialect forbids or leaves undefined."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.ops.base import literal_of
from corelane.ir.ops.shape import with_size
from corelane.ir.types import Spec, spec_of
from corelane_testing.generate.programs.operands import accepts, is_integer

_FLOAT4_BY_FLOAT32 = dtypes.float4_e2m1fn, dtypes.float32


def is_valid(op: ops.Op, chosen: Sequence[Any], x: Array) -> bool:
    """`chosen` has the operands' real specs and settings. `x` is the first `DATA` operand."""
    return _has_valid_values(op, chosen, x) and _has_valid_dynamic_sizes(op, chosen)


def _has_valid_values(op: ops.Op, chosen: Sequence[Any], x: Array) -> bool:
    named, result = dict(zip(op.signature, chosen, strict=False)), spec_of(op.result).dtype
    match op:
        case ops.Cast() if x.dtype in dtypes.FLOAT and result in dtypes.INTEGER:
            wide = x.astype(np.float64)
            return bool(
                ((wide > dtypes.lowest(result) - 1) & (wide < dtypes.highest(result))).all()
            )
        case ops.Quantize() if not np.isfinite(x).all():
            return False
        case ops.Compression() if "offset1" in named and not is_integer(named["offset1"].dtype):
            types = named["offset1"].dtype, named["scale"].dtype
            offset = literal_of(op.operands[3])
            return offset is not None and not offset.any() and types != _FLOAT4_BY_FLOAT32
        case ops.Argsort():
            return bool(named["stable"])
        case ops.LutToDense():
            return bool(named["axis"] >= 0)
        case ops.ConvTranspose():
            return bool(op.infer(*chosen).size)
        case ops.SliceUpdate():
            # Apple's verifier does not clamp a negative start here.
            return bool(named["update"].size and (np.add(named["starts"], x.shape) >= 0).all())
        case ops.Pad() if op.mode != "constant":
            room = np.repeat(x.shape, 2) - (op.mode == "reflect")
            is_constant = isinstance(op.operands[2].owner, ops.Constant)
            return is_constant and bool((np.array(named["padding"]) <= room).all())
    return True


def _has_valid_dynamic_sizes(op: ops.Op, chosen: Sequence[Any]) -> bool:
    """Only an op that broadcasts takes a dynamic size where its type rule allows just one size."""
    if isinstance(op, ops.Binary | ops.Where | ops.Matmul):
        return True
    for position, (value, real) in enumerate(zip(op.operands, chosen, strict=True)):
        for axis, size in enumerate(spec_of(value).shape):
            if size is None:
                other = Spec(with_size(real.shape, axis, real.shape[axis] + 1), real.dtype)
                changed = [*chosen[:position], other, *chosen[position + 1 :]]
                if isinstance(op, ops.Compression) or not accepts(type(op), changed):
                    return False
    return True
