"""Convert a program from float32 to half precision. `float32_ops.py` finds the exceptions."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress, count
from typing import cast

import numpy as np
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from corelane.compression.float32_ops import WideOps, constant_behind, is_float32
from corelane.compression.masks import clamp_masks
from corelane.compression.op_names import OpIndex, OpName
from corelane.compression.ranges import Extremes, Range
from corelane.compression.rules import CompressionError, choose
from corelane.compression.states import find_caches, loop_carriers
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import Builder, constant, resource
from corelane.ir.dtypes import DType
from corelane.ir.module import Module, ops_of, walk
from corelane.ir.types import HandleType, Spec, spec_of, tensor_type
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.fold_constants import SMALL
from corelane.passes.no_ops import remove_no_ops
from corelane.program import AIProgram, module_of

_HALVES = {"fp16": dtypes.float16, "bf16": dtypes.bfloat16}
PRECISIONS = tuple(_HALVES)


def set_precision(program: AIProgram, precision: str, *, keep: Iterable[str] = ()) -> None:
    """Convert a program's float32 weights and ops to `"fp16"` or `"bf16"`, in place.

    These stay in float32: the ops that `keep` names, by module pattern or as `file.py:line`,
    reductions, norms, softmax, positions, and out-of-range constants with the ops that they affect.
    Inputs and outputs keep their dtypes. A state that is only written in parts, such as a KV cache,
    becomes half precision.

    An unknown precision, a name that matches no op, or a missing weight raises `CompressionError`,
    and leaves the program unchanged.
    """
    half, module = half_dtype(precision), module_of(program)
    kept = KeptOps(module, [keep] if isinstance(keep, str) else keep or ())
    module.require_data(CompressionError)
    narrow(module, half, kept)


def half_dtype(precision: str) -> DType:
    return choose(_HALVES, precision, "precision")


class KeptOps:
    """The ops to keep in float32 by name, with those that only move data to one of them."""

    def __init__(self, module: Module, names: Iterable[str]) -> None:
        index, parsed = OpIndex(module), list(map(OpName.parse, names))
        self.found = {op for name in parsed for op in index.select(name)}
        # These also match in the bodies of composites, and the ops that rewrites add.
        self._places = [name for name in parsed if not (name.kind or name.number)]
        for op in reversed(index.all_ops):
            readers = (use.operation for result in op.results for use in result.uses)
            moves = (op.is_view or op.only_moves) and not isinstance(op, ops.GatherNd)
            if moves and not self.found.isdisjoint(readers):
                self.found.add(op)

    def __call__(self, op: ops.Op) -> bool:
        return op in self.found or any(name.matches(op) for name in self._places)


def narrow(
    module: Module, half: DType, is_kept: Callable[[ops.Op], bool], *, wide_statistics: bool = True
) -> dict[str, str]:
    """Convert the module. Returns the original name of each weight that got a new one."""
    graphs = list(module.entry_points.values())
    for graph in graphs:
        clamp_masks(module, graph.body, half, is_kept)
    policy = partial(WideOps, module, extremes := Extremes(module, half), is_kept, wide_statistics)
    caches, wide = find_caches(module, extremes, is_kept, policy)
    narrower = _Narrower(wide)
    narrower.share_weights(graphs)
    for graph in graphs:
        for name, handle in graph.states.items():
            if name in caches:
                narrower.narrow(handle)
        narrower.run(graph.body)
    for name in caches & module.initial_state.keys():
        module.initial_state[name] = module.initial_state[name].astype(half)
    remove_no_ops(module)
    eliminate_dead_code(module)
    return narrower.original_names


class _Narrower:
    """Changes result types in place, and casts each operand that then has the wrong dtype."""

    def __init__(self, wide: WideOps) -> None:
        self._wide, self._module, self._half = wide, wide.module, wide.extremes.half
        self._narrowed: set[SSAValue] = set()
        self._converted: dict[tuple[SSAValue, DType], SSAValue] = {}
        self._callees: dict[object, str] = {}
        self._shared: set[str | None] = set()
        self.original_names: dict[str, str] = {}

    def share_weights(self, graphs: Sequence[ops.Graph]) -> None:
        """If some op needs a weight in float32, store only that, and cast it for the others."""
        readers = [
            (op, source.resource)
            for graph in graphs
            for op in walk(graph.body)
            for value in filter(is_float32, op.operands)
            if (source := constant_behind(value)) and (spec_of(source.result).size or 0) > SMALL
        ]
        self._shared = {name for op, name in readers if op in self._wide.found}
        self._wide.found |= {
            op for op, n in readers if n in self._shared and not op.does_arithmetic
        }

    def narrow(self, value: SSAValue) -> None:
        kind = HandleType if isinstance(value.type, HandleType) else tensor_type
        spec = Spec(spec_of(value).shape, self._half)
        self._narrowed.add(Rewriter.replace_value_with_new_type(value, kind(spec)))

    def run(self, block: Block, returns: DType = dtypes.float32) -> None:
        for op in ops_of(block):
            if isinstance(op, ops.Constant | ops.GetShape):
                continue
            dtype = returns if isinstance(op, ops.Terminator) else self._dtype_of(op)
            for index, value in enumerate(() if isinstance(op, ops.Cast) else op.operands):
                wanted = dtypes.float32 if self._wide.takes_wide(op, index) else dtype
                op.operands[index] = self._convert(value, wanted, op)
            for region in op.regions:
                self.run(region.block)
            if dtype == self._half:
                if isinstance(op, ops.Invoke):
                    self._call_narrow_copy(op)
                for result in list(filter(is_float32, op.results)):
                    self.narrow(result)

    def _dtype_of(self, op: ops.Op) -> DType:
        if isinstance(op, ops.HandleAccess):
            return self._half if op.operands[0] in self._narrowed else dtypes.float32
        return dtypes.float32 if op in self._wide.found or op.regions else self._half

    def _convert(self, value: SSAValue, dtype: DType, reader: ops.Op) -> SSAValue:
        """Cast a value that was float32 to `dtype`, once, right after its definition."""
        if isinstance(value.type, HandleType) or not (is_float32(value) or value in self._narrowed):
            return value
        source = value.owner
        is_own_constant = isinstance(source, ops.Constant) and source.resource not in self._shared
        if (key := (value, dtype)) not in self._converted:
            block = source if isinstance(source, Block) else source.parent
            after = block.first_op if isinstance(source, Block) else source.next_op  # type: ignore[union-attr]
            assert block is not None
            with Builder(self._module, block, after, reader.location).active():
                made = (
                    self._constant(value, dtype) if is_own_constant else Tensor(value).astype(dtype)
                )
            self._converted[key] = made.value
        return self._converted[key]

    def _constant(self, value: SSAValue, dtype: DType) -> Tensor:
        assert isinstance(value.owner, ops.Constant)
        old = np.asarray(self._module.constant_value(value))
        if old.dtype == dtype:
            return Tensor(value)
        if (name := value.owner.resource) is None:
            return constant(old.astype(dtype))
        is_learned = name not in self._module.resources.tables
        new = resource(old.astype(dtype), f"{name}.{dtype.name}", learned=is_learned)
        self.original_names.setdefault(cast(ops.Constant, new.value.owner).resource or name, name)
        return new

    def _call_narrow_copy(self, call: ops.Invoke) -> None:
        narrowed = tuple(
            is_float32(argument) and not is_float32(operand)
            for argument, operand in zip(
                self._module.graphs[call.callee].body.args, call.operands, strict=True
            )
        )
        if not any(narrowed) and not any(map(is_float32, call.results)):
            return
        ranges = tuple(map(self._wide.extremes.ranges.get, call.operands))
        if (key := (call.callee, narrowed, ranges)) not in self._callees:
            self._callees[key] = self._narrow_copy(*key)
        call.link(self._callees[key], call.composite)

    def _narrow_copy(
        self, name: str, narrowed: Sequence[bool], ranges: Sequence[Range | None]
    ) -> str:
        header = self._module.graphs[name].header
        body = self._module.graphs[name].clone().regions[0].detach_block(0)
        assert header.composite is not None
        # A fused op stays in float32 and rounds once. A composite with layers is narrowed inside.
        is_layer = header.composite.named_after is not b.scaled_dot_product_attention and any(
            isinstance(op, ops.Matmul | ops.Conv | ops.ConvTranspose | ops.Invoke)
            for op in walk(body)
        )
        if is_layer:
            extremes = self._wide.extremes
            extremes.ranges |= {
                x: given for x, given in zip(body.args, ranges, strict=True) if given
            }
            clamp_masks(self._module, body, self._half, self._wide.is_kept)
            extremes.follow(body)
            self._wide.found |= loop_carriers(body)
            self._wide.find(body, [x for x, n in zip(body.args, narrowed, strict=True) if not n])
        else:
            self._wide.found.update(walk(body))
        for argument in list(compress(body.args, narrowed)):
            self.narrow(argument)
        self.run(body, self._half)
        symbols = (f"{name}.{self._half.name}{n}" for n in count(len(self._callees)))
        symbol = next(symbol for symbol in symbols if symbol not in self._module.graphs)
        self._module.add(ops.Graph.of(dataclasses.replace(header, name=symbol), body))
        return symbol
