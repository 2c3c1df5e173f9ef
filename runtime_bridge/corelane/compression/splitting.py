"""Split an embedding into runs of rows, so that each run can have a form of its own.

A vocabulary starts with its common tokens. Their rows are few, and cause most of the error.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from corelane.compression.rules import CompressionError
from corelane.compression.weights import LayerWeight, Reader, find_weights
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import emit, refine, resource, rewriting
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.patterns import operands
from corelane.passes.rewrite import producer, replace


def can_split(weight: LayerWeight) -> bool:
    """Whether it is a matrix that is only looked up by row, or multiplied by its transpose."""
    return weight.inputs == (1,) and all(map(_takes_rows, weight.readers))


def _takes_rows(reader: Reader) -> bool:
    op, value = reader.op, reader.op.operands[reader.operand]
    if reader.calls or reader.inputs != (1,) or len(spec_of(value).shape) != 2:
        return False
    if isinstance(op, ops.GatherNd):
        return bool(producer(value, ops.Constant)) and spec_of(op.operands[1]).shape[-1] == 1
    source = operands(value, ops.Transpose)
    is_transpose = bool(source and producer(source[0], ops.Constant))
    return isinstance(op, ops.Matmul) and reader.operand == 1 and is_transpose


def split_weights(module: Module, starts: Mapping[str, Sequence[int]]) -> None:
    """`starts` has the first row of each run but the first. The parts of `w` are `w.part1`, ..."""
    weights = {weight.name: weight for weight in find_weights(module)} if starts else {}
    for name, rows in starts.items():
        if name not in weights or not can_split(weight := weights[name]):
            raise CompressionError(f"split names {name!r}, which is not the weight of an embedding")
        bounds = list(pairwise([0, *rows, weight.shape[0]]))
        if any(start >= stop for start, stop in bounds):
            raise CompressionError(
                f"the splits of {name!r} must rise, between 0 and its {weight.shape[0]} rows"
            )
        for op in (reader.op for reader in weight.readers):
            with rewriting(module, op):
                parts = [
                    resource(module.resources[name][start:stop], f"{name}.part{n}", copy=False)
                    for n, (start, stop) in enumerate(bounds, 1)
                ]
                if isinstance(op, ops.GatherNd):
                    result = _look_up(parts, bounds, Tensor(op.operands[1]))
                else:
                    x = Tensor(op.operands[0])
                    result = b.concatenate([x @ b.transpose(part, [1, 0]) for part in parts], -1)
                replace(op, [refine(result, spec_of(op.result).shape).value])
    if starts:
        eliminate_dead_code(module)


def _look_up(parts: list[Tensor], bounds: list[tuple[int, int]], given: Tensor) -> Tensor:
    """An index that is out of range stays so for the last part, and fails as it did."""
    count, last = bounds[-1][1], bounds[-1][0]
    rows = b.where(given < 0, given + count, given)
    result = emit(ops.GatherNd, parts[-1], b.where(rows < 0, given, b.maximum(rows, last) - last))
    for part, (start, stop) in zip(parts[-2::-1], bounds[-2::-1], strict=True):
        found = emit(ops.GatherNd, part, b.clip(rows, start, stop - 1) - start)
        result = b.where(rows < stop, found, result)
    return result
