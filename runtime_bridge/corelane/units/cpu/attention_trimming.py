"""Trim attention over a state without reading the whole state on every call.

Trimming is exact only while the caches and queries hold no NaN or huge value; see the pass
`trim-attention`. A cache is scanned once, and after that the graph checks only what it writes. If
that check fails, the call is undone and repeated on the whole cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from corelane.compiler.buffer import Buffer
from corelane.compiler.dataflow import WRITES, update_index
from corelane.compiler.interface import Call, Executable, Placement
from corelane.errors import ExecutionError
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import rewriting
from corelane.ir.module import Module, ops_of
from corelane.ir.types import Spec, spec_of, tensor_type
from corelane.passes.cse import eliminate_within
from corelane.passes.rewrite import replace
from corelane.passes.trim_attention import (
    MAX_MAGNITUDE,
    are_moderate,
    attention_over_cache,
    trimmed,
)

_MODERATE = "no value is NaN or huge"

_Source = tuple[BlockArgument, list[SSAValue]]
"""The handle of a state, and the values that are written into it."""


def trim_over_states(module: Module, graph: ops.Graph) -> list[int]:
    """Trim each attention whose keys and values are states, and return those states' positions.

    If there are any, the graph gets one more input: a flag that turns trimming on.
    """
    block, caches, checked = graph.body, set[int](), list[SSAValue]()
    may_trim = Tensor(block.insert_arg(tensor_type(Spec((), dtypes.bool_)), len(block.args)))
    for op in ops_of(block):
        arguments = attention_over_cache(op)
        if arguments and (sources := _sources(arguments["key"].value, arguments["value"].value)):
            caches.update(handle.index for handle, _ in sources)
            checked += [arguments["query"].value, *(x for _, written in sources for x in written)]
            with rewriting(module, op):
                replace(op, [trimmed(arguments, may_trim).value])
    if not caches:
        block.erase_arg(block.args[-1])
        return []
    with rewriting(module, ops_of(block)[-1]):
        are_safe = are_moderate(map(Tensor, dict.fromkeys(checked)))
        b.require(~may_trim | are_safe, "a value is too large for trimmed attention")
    eliminate_within(block)  # Layers share their mask.
    return sorted(caches)


def _sources(*values: SSAValue) -> list[_Source] | None:
    """Where the elements of these values come from, and those of their states after the call."""
    read = list(map(_source, values))
    if None in read:
        return None
    handles = dict.fromkeys(source[0] for source in read if source)
    accesses = (use.operation for handle in handles for use in handle.uses)
    writes = [op.operands for op in accesses if isinstance(op, ops.WriteHandle)]
    stored = [_source(new) for _, new, _ in writes]
    if any(not source or source[0] is not to[0] for source, to in zip(stored, writes, strict=True)):
        return None
    return [source for source in (*read, *stored) if source]


def _source(value: SSAValue) -> _Source | None:
    written = []
    while not isinstance(op := value.owner, ops.ReadHandle):
        is_widening = isinstance(op, ops.Cast) and spec_of(value).dtype == dtypes.float32
        if isinstance(op, WRITES) and not op.does_arithmetic:
            written.append(op.operands[update_index(op)])
        elif not (isinstance(op, ops.Op) and (op.is_view or is_widening)):
            return None
        value = op.operands[0]
    handle = op.operands[0]
    assert isinstance(handle, BlockArgument)
    return (handle, written) if spec_of(handle).dtype in dtypes.FLOAT else None


@dataclass(frozen=True)
class TrimmingExecutable:
    """Runs a graph that `trim_over_states` has rewritten."""

    inner: Executable
    caches: Sequence[int]

    @property
    def placement(self) -> Placement:
        return self.inner.placement

    def run(self, call: Call, states: Sequence[Buffer], inputs: Sequence[Buffer]) -> list[Buffer]:
        caches = [states[index] for index in self.caches]
        if all(cache.is_marked(_MODERATE) or _is_moderate(cache) for cache in caches):
            # A failure with another cause is raised again by the untrimmed call below.
            with suppress(ExecutionError):
                outputs = self.inner.run(call, states, [*inputs, Buffer(np.array(True))])
                for cache in caches:
                    cache.mark(_MODERATE)
                return outputs
        return self.inner.run(call, states, [*inputs, Buffer(np.array(False))])


def _is_moderate(cache: Buffer) -> bool:
    values = cache.read()
    with np.errstate(invalid="ignore"):
        extremes = float(values.min(initial=0)), float(values.max(initial=0))
    return all(abs(extreme) < MAX_MAGNITUDE for extreme in extremes)
