"""Measure how much a change of one weight changes a program's outputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from corelane.budget.judge import REFERENCE_UNIT, smooth_loss
from corelane.budget.limits import Budget
from corelane.compression.samples import Sample, run_samples
from corelane.errors import ExecutionError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, walk
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.inline import inline_composites
from corelane.passes.rewrite import replace as replace_op
from corelane.runtime import AIModel, NDArray
from corelane.units import load_unit


class Probe:
    """The program with its weights as inputs, so that it is compiled once for all of them."""

    def __init__(
        self, module: Module, weights: Collection[str], samples: Sequence[Sample], budget: Budget
    ) -> None:
        self._samples, self._budget = samples, budget
        self._weights = {_input_name(name): NDArray(module.resources[name]) for name in weights}
        lifted = _with_weights_as_inputs(module, weights)
        self._model = AIModel(lifted, load_unit(REFERENCE_UNIT), None)
        self._expected = list(run_samples(self._model, samples, self._weights))

    def loss_with(self, name: str, values: Array) -> float:
        changed = NDArray(values.astype(self._weights[key := _input_name(name)].dtype))
        outputs = run_samples(self._model, self._samples, self._weights | {key: changed})
        try:
            return smooth_loss(self._budget, outputs, self._expected)
        except ExecutionError:  # A check of the program's own failed.
            return float("inf")


def _input_name(weight: str) -> str:
    return f"the weight {weight}"


def _with_weights_as_inputs(original: Module, weights: Collection[str]) -> Module:
    module = original.clone()
    for name, graph in module.entry_points.items():
        inline_composites(module, graph.body, keep=lambda call: _holds_none(module, call, weights))
        body, arguments = graph.regions[0].detach_block(0), {}
        for op in walk(body):
            if isinstance(op, ops.Constant) and op.resource and op.resource in weights:
                if (key := _input_name(op.resource)) not in arguments:
                    arguments[key] = body.insert_arg(op.result.type, len(body.args))
                replace_op(op, [arguments[key]])
        names = (*graph.header.argument_names, *arguments)
        module.graphs[name] = ops.Graph.of(replace(graph.header, argument_names=names), body)
    eliminate_dead_code(module)
    return module


def _holds_none(module: Module, call: ops.Invoke, weights: Collection[str]) -> bool:
    return all(
        _holds_none(module, op, weights)
        if isinstance(op, ops.Invoke)
        else not (isinstance(op, ops.Constant) and op.resource in weights)
        for op in walk(module.graphs[call.callee].body)
    )
