"""Fused ops: a named function that a unit may know, with a body for the units that don't."""

import hashlib
import inspect
from collections.abc import Callable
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
        key = repr(([(name, str(x.spec)) for name, x in inputs.items()], attrs))
        symbol = f"{body.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:12]}"

        builder = current()
        if symbol not in builder.module.graphs:
            block = Block(arg_types=[x.value.type for x in inputs.values()])
            arguments: dict[str, Any] = dict(zip(inputs, map(Tensor, block.args), strict=True))
            bound.arguments.update(arguments)
            with Builder(builder.module, block).active() as inner:
                inner.insert(ops.Output.assemble([body(*bound.args, **bound.kwargs).value]))
            declared = Composite.declare(body.__name__, inputs, ["output"], {**attrs, "version": 1})
            header = Header(symbol, declared.input_names, declared.output_names, declared)
            builder.module.add(ops.Graph.of(header, block))

        results = [value.type for value in builder.module.graphs[symbol].returned]
        return builder.insert(ops.Invoke.of(symbol, [x.value for x in inputs.values()], results))[0]

    return invoke
