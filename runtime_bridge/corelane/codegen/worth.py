"""Whether a function is worth the seconds that a compiler takes."""

from collections import Counter
from collections.abc import Iterator

from xdsl.ir import Block

from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.module import Module, walk
from corelane.ir.types import spec_of

MIN_WEIGHTS = 1 << 21
"""With fewer weights in its products, a function is taken to be a test, or quick on any engine."""


def is_worth_compiling(module: Module, entry_point: str) -> bool:
    """Whether it has large products, and more weights in those than in wider convolutions."""
    weights = Counter[bool]()
    for is_product, count in _weights(module, module.graphs[entry_point].body):
        weights[is_product] += count
    return weights[True] >= max(MIN_WEIGHTS, 4 * weights[False])


def _weights(module: Module, block: Block) -> Iterator[tuple[bool, int]]:
    for op in walk(block):
        if isinstance(op, ops.Matmul) or op.definition is b.gather_mm:
            yield True, max(spec_of(x).size or 0 for x in op.operands[:2])
        elif isinstance(op, ops.Conv):
            weight = spec_of(op.operands[1])
            yield set(weight.shape[2:]) == {1}, weight.size or 0
        elif isinstance(op, ops.Invoke) and op.definition is None and op.callee in module.graphs:
            yield from _weights(module, module.graphs[op.callee].body)
