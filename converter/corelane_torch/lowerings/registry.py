"""The table of lowerings, and the code that binds their arguments and promotes dtypes.

A lowering's parameters follow its op's schema: positional arguments by position, keyword-only ones
by name. Tensors and dynamic sizes are passed as `Tensor`, and everything else as Python values. Two
keyword-only parameters are filled in if the lowering has them: `dtype`, the dtype of the op's first
result, and `node`, the FX node. Arguments such as `device` and `layout` are not passed, unless a
user's lowering of a custom op names them, since a custom op may give them any meaning.
A lowering returns `NotImplemented` for arguments that it leaves to the op's decomposition.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane_torch.fx_nodes import SYMBOLIC, example_of, torch_dtype
from corelane_torch.lowerings.precision import Precision

F = TypeVar("F", bound=Callable[..., Any])

aten, prims = torch.ops.aten, torch.ops.prims

_IGNORED_ARGUMENTS = {
    "device",
    "dtype",  # The result's dtype has the same information.
    "layout",
    "memory_format",
    "non_blocking",
    "pin_memory",
    "requires_grad",
}


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    promote: tuple[str, ...] = ()
    compare: tuple[str, ...] = ()
    widen: bool = False
    is_for_custom_op: bool = False

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, node: Node, values: Callable[[Node], Any], precision: Precision) -> Any:
        bound = self._bind(node, precision)
        examples = {name: map_arg(arg, example_of) for name, arg in bound.arguments.items()}
        bound.arguments = {name: map_arg(arg, values) for name, arg in bound.arguments.items()}
        parameters, result = self._signature.parameters, tree_leaves(example_of(node))[:1]
        if "dtype" in parameters and bound.arguments.get("dtype") is None:
            bound.arguments["dtype"] = precision.dtype(torch_dtype(result[0]))
        if "node" in parameters:
            bound.arguments.setdefault("node", node)

        names = [name for name in self.promote or self.compare if examples.get(name) is not None]
        if not names:
            return self.function(*bound.args, **bound.kwargs)
        operands = tree_leaves([examples[name] for name in names])
        common = torch_dtype(result[0]) if self.promote else _common_dtype(operands)
        compute = common
        is_half = self.promote and precision.dtype(common) in dtypes.HALF
        if is_half and (self.widen or not all(_fits(x, common, precision) for x in operands)):
            compute = torch.float32
        for name in names:
            bound.arguments[name] = _convert(bound.arguments[name], compute, precision)
        results = self.function(*bound.args, **bound.kwargs)
        return results if compute == common else _round(results, example_of(node), precision)

    def _bind(self, node: Node, precision: Precision) -> inspect.BoundArguments:
        if not isinstance(node.target, OpOverload):
            return self._signature.bind_partial(*node.args, **node.kwargs)
        parameters = self._signature.parameters
        kinds = [parameter.kind for parameter in parameters.values()]
        positional_count = len(node.target._schema.arguments)
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            positional_count = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)

        args: list[Any] = []
        kwargs = {}
        for index, argument in enumerate(node.target._schema.arguments):
            name, default = argument.name, argument.default_value
            value = node.args[index] if index < len(node.args) else node.kwargs.get(name, default)
            if name in _IGNORED_ARGUMENTS:
                if not (self.is_for_custom_op and name in parameters):
                    continue
                value = precision.dtype(value) if isinstance(value, torch.dtype) else value
            if not argument.kwarg_only and len(args) < positional_count:
                args.append(value)
            elif name in parameters:
                kwargs[name] = value
            elif value != default or not argument.has_default_value():
                raise ConversionError(f"its lowering does not handle {name}={value!r}")
        return self._signature.bind_partial(*args, **kwargs)


LOWERINGS: dict[Any, Lowering] = {}


def lowers(
    *targets: Any, promote: str = "", compare: str = "", widen: bool = False
) -> Callable[[F], F]:
    """Register a lowering for these ops. Give an op of an optional library by name, as a string.

    The parameters named in `promote` are cast to the result's dtype, and those named in `compare`
    to their common dtype. With `widen`, promoted half-precision operands are cast to float32, and
    the results are rounded back.
    """

    def register(function: F) -> F:
        lowering = Lowering(function, tuple(promote.split()), tuple(compare.split()), widen)
        for target in targets:
            assert target not in LOWERINGS, f"{target} has two lowerings"
            LOWERINGS[target] = lowering
        return function

    return register


def _common_dtype(operands: list[Any]) -> torch.dtype:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def _fits(operand: Any, half: torch.dtype, precision: Precision) -> bool:
    """Whether `half` holds it exactly. torch keeps scalars in float32, as in `x * 1e5`."""
    if isinstance(operand, torch.Tensor):
        return operand.ndim > 0 or operand.dtype == half
    if isinstance(operand, SYMBOLIC):
        return False
    with np.errstate(over="ignore"):
        return bool(float(precision.dtype(half).type(operand)) == operand)


def _convert(value: Any, dtype: torch.dtype, precision: Precision) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(item, dtype, precision) for item in value]
    if isinstance(value, b.Tensor):
        return value.astype(precision.dtype(dtype))
    return precision.scalar(value, dtype)


def _round(results: Any, examples: Any, precision: Precision) -> Any:
    def to_expected(result: b.Tensor, example: Any) -> b.Tensor:
        return result.astype(precision.dtype(torch_dtype(example)))

    if isinstance(results, b.Tensor):
        return to_expected(results, examples)
    return tree_map(to_expected, list(results), list(examples))
