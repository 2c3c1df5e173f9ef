"""Fused ops: a named function that a unit may know, with a body for the units that don't."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

from xdsl.ir import Block

from corelane.ir import ops
from corelane.ir.builder.core import Builder, Tensor, current
from corelane.ir.header import Composite, Header

P = ParamSpec("P")


def composite(body: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Make calls of `body` into invocations of a composite that has its name.

    Positional parameters are its inputs and keyword-only ones its attributes; either is left out
    if it is `None`. One private graph is built for each distinct set of types and attributes.
    """
    signature = inspect.signature(body)

    @wraps(body)
    def invoke(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = {name: v for name, v in bound.arguments.items() if isinstance(v, Tensor)}
        attrs = {name: value for name, value in bound.kwargs.items() if value is not None}

        def trace(arguments: Mapping[str, Tensor]) -> list[Tensor]:
            bound.arguments.update(arguments)
            return [body(*bound.args, **bound.kwargs)]

        graph = define_composite(body.__name__, inputs, ["output"], attrs, trace)
        operands, results = [x.value for x in inputs.values()], [v.type for v in graph.returned]
        return current().insert(ops.Invoke.of(graph.header.name, operands, results))[0]

    return invoke


def define_composite(
    name: str,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    attrs: Mapping[str, Any],
    trace: Callable[[Mapping[str, Tensor]], Sequence[Tensor]],
    variant: object = None,
) -> ops.Graph:
    """The graph for these types and attributes; `variant` is whatever else its body depends on."""
    key = repr(([(label, str(x.spec)) for label, x in inputs.items()], attrs, variant))
    symbol = f"{name}_{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    module = current().module
    if symbol not in module.graphs:
        block = Block(arg_types=[x.value.type for x in inputs.values()])
        with Builder(module, block).active() as builder:
            results = trace(dict(zip(inputs, map(Tensor, block.args), strict=True)))
            builder.insert(ops.Output.assemble([result.value for result in results]))
        declared = Composite.declare(name, inputs, output_names, {**attrs, "version": 1})
        header = Header(symbol, declared.input_names, declared.output_names, declared)
        module.add(ops.Graph.of(header, block))
    return module.graphs[symbol]
