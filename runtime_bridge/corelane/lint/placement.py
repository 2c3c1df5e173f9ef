"""Findings that need no inputs: ops that would leave the Neural Engine, and float64."""

from collections import Counter
from dataclasses import replace

from corelane.ir import dtypes, ops
from corelane.ir.location import location_of
from corelane.ir.module import Module
from corelane.ir.types import has_dtype
from corelane.lint.findings import Finding, Severity
from corelane.units.neural_engine.limits import MAX_RANK, reasons_to_leave
from corelane.units.neural_engine.unit import emulated_dataflow

_ADVICE = {
    "dtype": "Compute it outside the function, and pass the floats that it leads to as an input",
    "precision": "Compute it in float16; `corelane fit` finds the rewrites that keep it accurate",
    "rank": f"Merge axes with a reshape, so that at most {MAX_RANK} are left",
    "dynamic shape": "Give the function static shapes, with --static-shapes of `corelane convert`",
    "size": "Split the tensor along its longest axis, and join the results",
    "op": "Move it to the start or the end of the function, where it costs one hand-over at most",
}
_FOR_OPS: dict[str, tuple[type[ops.Op], ...]] = {
    "Write to a slice, or choose with torch.where and a mask": (
        ops.ScatterNd,
        ops.ScatterAlongAxis,
    ),
    "Export a function for each branch, or unroll the loop": (ops.ControlFlow,),
    "Write it with PyTorch's own ops, if it must run on the engine": (ops.MetalLaunch,),
}
_ON_SOME_CHIPS = ops.Argsort | ops.GatherNd | ops.GatherAlongAxis


def placement_findings(module: Module, name: str) -> list[Finding]:
    """One for each source line, op and cause, in the order of the program."""
    reasons = reasons_to_leave(emulated_dataflow(module, name, keep_metal=True).block)
    counts = Counter(_finding(op, reason) for op, reason in reasons.items() if reason)
    return [replace(finding, count=count) for finding, count in counts.items()]


def _finding(op: ops.Op, reason: str) -> Finding:
    where = op.label, location_of(op).in_any_layer
    if any(has_dtype(value, dtypes.float64) for value in (*op.operands, *op.results)):
        advice = "Use float32 there, or convert with --narrow-float64"
        return Finding(
            "float64", Severity.WARNING, *where, "Core AI's devices lack float64", advice
        )
    kind, _, problem = reason.partition(": ")
    own = (advice for advice, kinds in _FOR_OPS.items() if isinstance(op, kinds))
    # Indices and sizes are int32, and are seldom more than a few numbers.
    is_minor = isinstance(op, _ON_SOME_CHIPS) or problem.endswith(f" {dtypes.int32.name}")
    severity = Severity.NOTE if is_minor else Severity.WARNING
    details = f"{problem} has a dynamic size" if kind == "dynamic shape" else problem
    return Finding(kind, severity, *where, details, next(own, _ADVICE[kind]))
