"""Fused ops: a named function that a unit may know, with a body for the units that don't."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from xdsl.ir import Block

from corelane.ir import ops
from corelane.ir.builder.core import Builder, Tensor, current
from corelane.ir.header import USER_DEFINED, Composite, Header

P = ParamSpec("P")
R = TypeVar("R", bound=Tensor | tuple[Tensor, ...])

BUILT_IN: set[str] = set()
"""The names of corelane's own composites, whose meaning units and passes take for granted."""


def composite(body: Callable[P, R]) -> Callable[P, R]:
    """Make calls of `body` into invocations of a composite that has its name.

    Positional parameters are its inputs and keyword-only ones its attributes; either is left out
    if it is `None`. It returns a tensor, or a tuple of several. One private graph is built for
    each distinct set of types and attributes.
    """
    name, signature = body.__name__, inspect.signature(body)
    origin = body.__module__, body.__qualname__
    is_ours = body.__module__.partition(".")[0] in ("corelane", "corelane_torch")
    if is_ours:
        BUILT_IN.add(name)

    @wraps(body)
    def invoke(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = {label: v for label, v in bound.arguments.items() if isinstance(v, Tensor)}
        attrs = {label: value for label, value in bound.kwargs.items() if value is not None}

        def trace(arguments: Mapping[str, Tensor]) -> Sequence[Tensor]:
            bound.arguments.update(arguments)
            results = body(*bound.args, **bound.kwargs)
            return results if isinstance(results, tuple) else [results]

        declared = attrs if is_ours else user_attrs(name, attrs)
        graph = define_composite(name, inputs, None, declared, trace, None if is_ours else origin)
        results = call(graph, list(inputs.values()))
        return cast(R, results[0] if len(results) == 1 else tuple(results))

    return invoke


def user_attrs(name: str, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attributes to declare for a user's composite, so that it is not taken for one of ours."""
    return {**attrs, USER_DEFINED: True} if name in BUILT_IN else attrs


def call(graph: ops.Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    operands, results = [x.value for x in inputs], [value.type for value in graph.returned]
    return current().insert(ops.Invoke.of(graph.header.name, operands, results))


def define_composite(
    name: str,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str] | None,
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
        if output_names is None:
            numbered = [f"output_{i}" for i in range(len(results))]
            output_names = ["output"] if len(results) == 1 else numbered
        declared = Composite.declare(name, inputs, output_names, {"version": 1, **attrs})
        header = Header(symbol, declared.input_names, declared.output_names, declared)
        module.add(ops.Graph.of(header, block))
    return module.graphs[symbol]
