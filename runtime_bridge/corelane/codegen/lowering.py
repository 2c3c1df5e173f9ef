"""Walk a block op by op: apply each rule, and decide whether its result stays lazy."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.codegen import control_flow, views
from corelane.codegen.c_types import STORAGE_TYPES
from corelane.codegen.compressed import Compressed
from corelane.codegen.expressions import Tensor, cast
from corelane.codegen.folding import ROUNDED_TO_HALF, fold_constants, fold_sizes, with_elements
from corelane.codegen.fusion import Fusion, plan_fusion
from corelane.codegen.rules import FUSED, RULES, Context
from corelane.codegen.rules.compression import integer_weight
from corelane.codegen.state_readers import StateReaders
from corelane.codegen.storing import constant, read, reusable, stored
from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, inputs_of, ops_of
from corelane.ir.ops.base import Role
from corelane.ir.types import spec_of

_Values: TypeAlias = MutableMapping[SSAValue, Tensor]

_MAX_COST = 400
"""A larger expression is stored, which bounds repeated work and the depth of recursion."""


@dataclass(frozen=True)
class HalfRounding:
    """Every op outside a composite rounds its result to fp16, even one that expands a weight."""

    wide_constant: Callable[[SSAValue], Array] | None
    """Gives a float32 or bfloat16 constant rounded to fp16; the first may be given as float16.

    If it is `None`, values of those two dtypes are left as they are.
    """

    def applies_to(self, op: ops.Op) -> bool:
        is_wide = any(spec_of(result).dtype in ROUNDED_TO_HALF for result in op.results)
        return op.does_arithmetic and bool(self.wide_constant or not is_wide)


class Lowering:
    def __init__(
        self,
        g: Context,
        module: Module,
        in_place: Collection[ops.Op],
        rounding: HalfRounding | None,
    ) -> None:
        self._g, self._module, self._in_place, self._rounding = g, module, in_place, rounding
        self._call: ops.Op | None = None
        """The outermost composite that is being lowered."""

        self._weights: dict[tuple[str, bool], Tensor] = {}
        self._fusions: dict[Block, Fusion] = {}

    def block(
        self, block: Block, arguments: Sequence[Tensor], outer: _Values | None = None
    ) -> list[Tensor]:
        """The values that the block returns, which may still be lazy."""
        if block not in self._fusions:
            self._fusions[block] = plan_fusion(block)
        fusion, values = self._fusions[block], {} if outer is None else ChainMap({}, outer)
        for argument, x in zip(block.args, arguments, strict=True):
            values[argument] = self._settle(argument, x, fusion)
        *body, end = ops_of(block)
        readers = (
            StateReaders(block, self._in_place)
            if any(op in self._in_place for op in body)
            else None
        )
        for op in body:
            self._g.op = self._call or op
            if readers:
                readers.before(op, self._g, values)
            for value, x in zip(op.results, self._op(op, values), strict=True):
                values[value] = self._settle(value, x, fusion)
            if readers:
                readers.after(op, values)
        return [values[value] for value in end.operands]

    def _settle(self, value: SSAValue, x: Tensor, fusion: Fusion) -> Tensor:
        if x.memory or x.is_cheap:
            return x
        is_repeated = value in fusion.read_in_passes and x.has_product
        if value in fusion.shared or is_repeated or x.node.cost > _MAX_COST:
            return stored(self._g, x)
        return x

    def _op(self, op: ops.Op, values: _Values) -> list[Tensor]:
        g = self._g
        if isinstance(op, ops.Constant):
            return [self._constant(op)]
        if isinstance(op, ops.ControlFlow):
            return self._control_flow(op, values)
        operands = [values[value] for value in op.operands]
        g.current, g.operands, g.writes_in_place = op, operands, op in self._in_place
        g.rounds_to_half = rounds = bool(
            self._rounding and not self._call and self._rounding.applies_to(op)
        )
        if isinstance(op, ops.MetalLaunch):
            raise NoKernelError("the native engine cannot launch a Metal kernel")
        if isinstance(op, ops.Invoke):
            results = self._composite(op, operands)
        elif folded := fold_sizes(g, op, operands) or fold_constants(op, operands, to_half=rounds):
            return [folded]
        else:
            results = [self._apply_rule(op, operands)]
        specs = map(spec_of, op.results)
        declared = [
            views.with_shape(g, cast(x, t), s) for x, (s, t) in zip(results, specs, strict=True)
        ]
        return list(map(_rounded_to_half, declared)) if rounds else declared

    def _constant(self, op: ops.Constant) -> Tensor:
        spec = spec_of(op.result)
        is_rounded = spec.dtype in ROUNDED_TO_HALF and not self._call
        to_half = self._rounding.wide_constant if self._rounding and is_rounded else None
        if op.resource and (key := (op.resource, bool(to_half))) in self._weights:
            return self._weights[key]
        require_dtype(spec.dtype, may_be_compact=True)
        if to_half:
            x = replace(constant(to_half(op.result)), dtype=spec.dtype)
        elif op.resource:
            x = constant(self._module.resources.packed(op.resource))
        else:
            x = constant(np.asarray(op.literal))
        if op.resource:
            self._weights[key] = x
        return with_elements(x, op.result)

    def _control_flow(self, op: ops.ControlFlow, values: _Values) -> list[Tensor]:
        # What is stored within a region is gone after it, and a loop would repeat lazy work.
        for value in inputs_of(op)[len(op.operands) :]:
            values[value] = reusable(self._g, values[value])

        def lower(block: Block, arguments: Sequence[Tensor]) -> list[Tensor]:
            return self.block(block, arguments, values)

        operands = [values[value] for value in op.operands]
        if isinstance(op, ops.If):
            return control_flow.branch(self._g, op, operands[0], lower)
        assert isinstance(op, ops.While)
        return control_flow.loop(self._g, op, operands, lower)

    def _composite(self, op: ops.Invoke, operands: list[Tensor]) -> list[Tensor]:
        if FUSED.accepts(op):
            return [FUSED.bind(op, self._g)(*operands)]
        outer, self._call = self._call, self._call or op
        results = self.block(self._module.graphs[op.callee].body, operands)
        self._call = outer
        return results

    def _apply_rule(self, op: ops.Op, operands: list[Tensor]) -> Tensor:
        if type(op) not in RULES or op.narrowed:
            raise NoKernelError("the native engine has no such op")
        dtype = spec_of(op.result).dtype
        require_dtype(dtype)
        for x in operands:
            require_dtype(x.dtype, may_be_compact=isinstance(op, ops.Decompress))
        is_codes = operands[0].dtype == dtypes.int8 and operands[0].rank > 1
        if isinstance(op, ops.Cast) and is_codes and dtype in (*ROUNDED_TO_HALF, dtypes.float16):
            return integer_weight(self._g, operands[0])
        return RULES[type(op)](self._g, *self._by_role(op, operands))

    def _by_role(self, op: ops.Op, operands: list[Tensor]) -> Iterator[Any]:
        for value, x, role, dtype in zip(
            op.operands, operands, op.roles, op.compute_dtypes, strict=True
        ):
            if role is Role.SETTING:
                yield np.asarray(ops.literal_of(value)).tolist()
            elif role is Role.SIZES:
                yield read(self._g, x)
            else:
                yield x if isinstance(op, ops.Compression) else cast(x, dtype)


def require_dtype(dtype: dtypes.DType, *, may_be_compact: bool = False) -> None:
    if dtype not in STORAGE_TYPES and not (may_be_compact and dtype in dtypes.COMPACT):
        raise NoKernelError(f"the native engine does not compute with {dtypes.MLIR_NAMES[dtype]}")


def _rounded_to_half(x: Tensor) -> Tensor:
    is_compressed = x.view and isinstance(x.view[0], Compressed)  # It rounds as it is read.
    if x.dtype not in ROUNDED_TO_HALF or is_compressed:
        return x
    return cast(cast(x, dtypes.float16), x.dtype)
