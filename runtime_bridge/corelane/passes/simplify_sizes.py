"""Compute each dynamic size once, and remove the views that provably have no effect.

Once the layers of a model read the same sizes, `cse` can share their masks and tables.
"""

from collections import ChainMap

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder.core import rewriting
from corelane.ir.module import Module, ops_of, walk
from corelane.ir.types import spec_of
from corelane.passes.patterns import RESHAPES
from corelane.passes.registry import register_pass
from corelane.passes.rewrite import is_built_in, producer, replace
from corelane.passes.symbolic_sizes import SymbolicSizes, holds_sizes, is_dynamic

_VIEWS = RESHAPES | ops.BroadcastTo | ops.Slice


@register_pass("simplify-sizes", positions=[115, 325])
def simplify_sizes(module: Module) -> None:
    sizes = SymbolicSizes(module)
    for graph in module.graphs.values():
        # A loaded composite counts as built-in only if it still has the body that defines it.
        if not is_built_in(graph):
            simplify_sizes_within(module, sizes, graph.body)


def simplify_sizes_within(module: Module, sizes: SymbolicSizes, block: Block) -> None:
    """Run the pass on one block and its regions."""
    if any(is_dynamic(value) for op in walk(block) for value in op.operands):
        _visit(module, sizes, block, ChainMap())


def _visit(
    module: Module, sizes: SymbolicSizes, block: Block, seen: ChainMap[object, SSAValue]
) -> None:
    for op in ops_of(block):
        for region in op.regions:
            _visit(module, sizes, region.block, seen.new_child())
        if not op.signature or op.narrowed or len(op.results) != 1:
            continue
        same: SSAValue = op.result
        if holds_sizes(op.result) and op.operands:
            elements = sizes.elements(op.result)
            if None in (numbers := [x.constant for x in elements]):
                # Type rules read `known_elements`, so the replacement must tell them as much.
                key = op.result.type, elements, tuple(ops.known_elements(op.result))
                same = seen.setdefault(key, op.result)
            else:
                shape, dtype = spec_of(op.result)
                values = np.array(numbers, np.int64).astype(dtype)
                with rewriting(module, op):
                    same = b.constant(values if shape else values[0]).value
        elif isinstance(op, _VIEWS) and is_dynamic(op.result):
            source = op.operands[0]
            if source.type == op.result.type and sizes.shape(source) == sizes.shape(op.result):
                same = source
        elif isinstance(op, ops.Binary) and is_dynamic(op.result):
            _skip_broadcast(sizes, op)
        if same is not op.result:
            replace(op, [same])


def _skip_broadcast(sizes: SymbolicSizes, op: ops.Binary) -> None:
    """Read a static operand before its broadcast, if that only gives it the other's shape."""
    for index, (x, other) in enumerate((op.operands, op.operands[::-1])):
        spread = producer(x, ops.BroadcastTo)
        if not spread or is_dynamic(source := spread.operands[0]):
            continue
        shape = spec_of(other).shape
        # A size of `other` that is not known may be 1, which the op would then broadcast.
        fits = all(
            n in (1, m) for n, m in zip(spec_of(source).shape[::-1], shape[::-1], strict=False)
        )
        if fits and shape == spec_of(op.result).shape and sizes.shape(x) == sizes.shape(other):
            op.operands[index] = source
            return
