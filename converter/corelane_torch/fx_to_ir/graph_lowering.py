"""Lowers each node of an FX graph, and collects all unsupported ops to report them together."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map
from xdsl.ir import Block

from corelane.errors import ConversionError, CorelaneError
from corelane.ir import builder as b
from corelane.ir import dtypes, location
from corelane.ir.builder.core import current, refine, resource
from corelane.ir.location import Location
from corelane.ir.types import compatible, tensor_type
from corelane_torch.export.decomposition import decompose
from corelane_torch.export.random_ops import is_random
from corelane_torch.fx_nodes import SYMBOLIC, example_of, location_of, static_value
from corelane_torch.fx_to_ir import float8
from corelane_torch.fx_to_ir.unsupported_ops import (
    Refusal,
    raise_if_refused,
    why_not_decomposed,
    why_not_lowered,
)
from corelane_torch.lowerings.precision import Precision, narrow_double
from corelane_torch.lowerings.registry import Lowering

_MAX_DECOMPOSITION_DEPTH = 8

Observer = Callable[[Node, Any, Location], None]
"""A callback that receives each node, its lowered result and its source location."""


@dataclass
class GraphLowering:
    lowerings: dict[Any, Lowering]
    precision: Precision
    observer: Observer | None = None
    refusals: list[Refusal] = field(default_factory=list)

    def lower(
        self,
        module: GraphModule,
        arguments: Sequence[Any],
        where: Location = Location(),  # noqa: B008 (immutable)
        depth: int = 0,
    ) -> Any:
        """Build the graph's ops on `arguments`, and return its results.

        `depth` counts nested decompositions. A failure inside one is reported against the original
        op.
        """
        placeholders = module.graph.find_nodes(op="placeholder")
        values: dict[Node, Any] = dict(zip(placeholders, arguments, strict=True))
        builder = current()
        outer = builder.location, builder.narrowed

        # Even with `narrow_float64`, values that depend on no input are computed in float64.
        in_float64 = replace(self, precision=replace(self.precision, narrow_float64=False))
        constants = {node for node, value in values.items() if isinstance(value, StoredTensor)}

        def float64_value_of(node: Node) -> Any:
            value = values[node]
            return value.load(in_float64.precision) if isinstance(value, StoredTensor) else value

        def value_of(node: Node) -> Any:
            value = values[node]
            if isinstance(value, StoredTensor):
                return value.load(self.precision)
            is_float64 = self.precision.narrow_float64 and node in constants
            return tree_map(_narrowed_if_double, value) if is_float64 else value

        try:
            for node in _live_nodes(module):
                here = where if depth else location_of(node, where)
                builder.location = location.to_attribute(here)
                if node.op == "output":
                    return map_arg(node.args[0], value_of)
                if node.op == "get_attr":
                    values[node] = self._attribute(module, str(node.target), here, depth)
                elif node.op == "call_function":
                    if self.precision.narrow_float64 and _is_constant(node, constants):
                        values[node] = in_float64._call_or_refuse(
                            node, float64_value_of, here, depth
                        )
                        constants.add(node)
                    else:
                        values[node] = self._call_or_refuse(node, value_of, here, depth)
                    if self.observer:
                        self.observer(node, value_of(node), here)
        finally:
            builder.location, builder.narrowed = outer
        raise ConversionError("the graph has no output")

    def _attribute(self, module: GraphModule, name: str, here: Location, depth: int) -> Any:
        found = operator.attrgetter(name)(module)
        if isinstance(found, GraphModule):
            return lambda *arguments: self.lower(found, arguments, here, depth)
        return StoredTensor(found, "constant")

    def _call_or_refuse(self, node: Node, value_of: Any, here: Location, depth: int) -> Any:
        try:
            return self._call(node, value_of, here, depth)
        except (CorelaneError, OverflowError) as error:
            reason = str(error)
            if isinstance(error, OverflowError):
                reason += f"; {dtypes.KEEP_64_BIT_ADVICE}"
            if depth:
                raise ConversionError(why_not_decomposed(node, reason)) from None
            self.refusals.append(Refusal(node, here, reason))
            return tree_map(self._dummy_result, example_of(node))

    def _call(self, node: Node, value_of: Any, here: Location, depth: int) -> Any:
        example = example_of(node)
        if isinstance(example, SYMBOLIC | int | float) and static_value(example) is not None:
            return static_value(example)
        if not self.precision.widen_float8 and float8.uses_float8(node):
            return self._call_in_float32(node, value_of, here, depth)
        current().narrowed = self._narrowed_dtype(example)
        if lowering := self.lowerings.get(node.target) or self.lowerings.get(str(node.target)):
            result = lowering(node, value_of, self.precision)
            if result is not NotImplemented:
                return self._conform(result, example)

        graph = decompose(node, self.lowerings) if depth < _MAX_DECOMPOSITION_DEPTH else None
        if graph is None or any(inner.target is node.target for inner in graph.graph.nodes):
            raise ConversionError(why_not_lowered(node))
        arguments = [value_of(source) for source in node.all_input_nodes]
        return self._conform(self.lower(graph, arguments, here, depth + 1), example)

    def _call_in_float32(self, node: Node, value_of: Any, here: Location, depth: int) -> Any:
        wide = replace(self, precision=replace(self.precision, widen_float8=True))
        results = wide._call(node, lambda x: tree_map(float8.widened, value_of(x)), here, depth)
        example = example_of(node)
        if isinstance(example, list | tuple):
            return [float8.narrowed(*pair, node) for pair in zip(results, example, strict=True)]
        return float8.narrowed(results, example, node)

    def _narrowed_dtype(self, example: Any) -> dtypes.DType | None:
        first = next(iter(tree_leaves(example)), None)
        if isinstance(first, torch.Tensor):
            return (
                self.precision.dtype(first.dtype) if self.precision.narrows(first.dtype) else None
            )
        # Sizes fit in 32 bits, but numbers taken out of tensors need not.
        is_data = isinstance(first, torch.SymInt) and not first.node.has_hint()
        return dtypes.int32 if is_data else None

    def _conform(self, result: Any, example: Any) -> Any:
        """Check a lowering's results against torch's metadata, and add its static sizes."""
        if isinstance(example, list | tuple):
            if not isinstance(result, list | tuple) or len(result) != len(example):
                raise ConversionError(f"its lowering should return {len(example)} results")
            # A lowering may leave out a result that is seldom used.
            pairs = zip(result, example, strict=True)
            return [None if one is None else self._conform(one, like) for one, like in pairs]
        if not isinstance(example, torch.Tensor):
            return result
        expected = self.precision.spec(example)
        if not isinstance(result, b.Tensor):
            raise ConversionError(f"its lowering gave {result!r} where torch gives a {expected}")
        if (result.dtype, expected.dtype) == (dtypes.int32, dtypes.int64):
            result = result.astype(dtypes.int64)
        if result.dtype != expected.dtype or not compatible(result.shape, expected.shape):
            raise ConversionError(
                f"its lowering gave a {result.spec} where torch gives a {expected}"
            )
        return refine(result, expected.shape)

    def _dummy_result(self, example: Any) -> Any:
        """A dummy result for a refused op, so that the ops after it can still be checked."""
        try:
            spec = self.precision.spec(example)
        except ConversionError:
            raise_if_refused(self.refusals)
            raise
        return b.Tensor(Block(arg_types=[tensor_type(spec)]).args[0])


@dataclass(eq=False)
class StoredTensor:
    """A parameter, buffer or constant. It is added to the IR where it is first used."""

    tensor: torch.Tensor
    name: str
    is_parameter: bool = False

    @property
    def is_number(self) -> bool:
        """True for a 0-d constant or buffer, which is inlined so that passes can see it."""
        return self.tensor.ndim == 0 and not self.is_parameter

    def load(self, precision: Precision) -> b.Tensor:
        def add() -> b.Tensor:
            values = precision.array(self.tensor, self.name)
            if self.is_number:
                return b.stored(values)
            # The converter has already copied the parameters.
            return resource(
                values, self.name, copy=not self.is_parameter, learned=self.is_parameter
            )

        is_float64 = self.tensor.dtype == torch.float64 and not precision.narrow_float64
        return current().once((self, is_float64), add)


def _is_constant(node: Node, constants: set[Node]) -> bool:
    """Whether the node depends only on constants and uses no complex128, which the IR lacks."""
    examples = tree_leaves([example_of(x) for x in (node, *node.all_input_nodes)])
    has_type = all(getattr(x, "dtype", None) != torch.complex128 for x in examples)
    return has_type and constants.issuperset(node.all_input_nodes)


def _narrowed_if_double(value: Any) -> Any:
    is_double = isinstance(value, b.Tensor) and value.dtype == dtypes.float64
    return narrow_double(value) if is_double else value


def _live_nodes(module: GraphModule) -> list[Node]:
    """The nodes that the results or assertions depend on. Only these need a lowering."""
    live: dict[Node, None] = {}
    for node in reversed(module.graph.nodes):
        if any(user in live for user in node.users) or _is_always_live(node):
            live[node] = None
    return list(reversed(live))


def _is_always_live(node: Node) -> bool:
    if node.op != "call_function":
        return node.op == "output"
    # An unused draw still advances the generator.
    return is_random(node) or (
        isinstance(node.target, OpOverload) and not node.target._schema.returns
    )
