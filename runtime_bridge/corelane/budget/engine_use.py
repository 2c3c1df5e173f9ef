"""How much of a function would run on the Neural Engine, and where it would leave."""

import math
from dataclasses import dataclass
from itertools import groupby

from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.location import Location, location_of
from corelane.ir.module import Module
from corelane.ir.types import TensorType, spec_of
from corelane.units.neural_engine.limits import reasons_to_leave
from corelane.units.neural_engine.unit import emulated_dataflow


@dataclass(frozen=True)
class Island:
    """A run of ops that leave the engine. Work crosses over before it and after it."""

    function: str
    start: Location
    kinds: list[str]
    reasons: list[str]


@dataclass(frozen=True)
class EngineUse:
    share: float
    """Of the multiply-adds of products, plus one for each element of any other result."""

    crossings: int
    islands: list[Island]


def engine_use(module: Module) -> EngineUse:
    """Over all entry points. A dynamic size counts as 1."""
    on_engine, total, crossings, islands = 0, 0, 0, []
    for name in module.entry_points:
        reasons = reasons_to_leave(emulated_dataflow(module, name, keep_metal=True).block)
        total += sum(map(_arithmetic, reasons))
        on_engine += sum(_arithmetic(op) for op, reason in reasons.items() if not reason)
        runs = [[op for op, _ in run] for _, run in groupby(reasons.items(), lambda x: bool(x[1]))]
        crossings += max(len(runs) - 1, 0)
        for run in (run for run in runs if reasons[run[0]]):
            why = {(reasons[op] or "").split(": ")[0]: reasons[op] or "" for op in reversed(run)}
            kinds = [op.plain_label for op in run]
            islands.append(Island(name, location_of(run[0]), kinds, list(why.values())[::-1]))
    return EngineUse(on_engine / total if total else 1.0, crossings, islands)


def _arithmetic(op: ops.Op) -> int:
    if not op.does_arithmetic or isinstance(op, ops.Decompress | ops.ControlFlow):
        return 0
    x, *others = [[n or 1 for n in spec_of(value).shape] for value in op.operands] or [[]]
    results = (spec_of(value) for value in op.results if isinstance(value.type, TensorType))
    size = sum(math.prod(n or 1 for n in result.shape) for result in results)
    if isinstance(op, ops.Matmul) or op.definition is b.gather_mm:
        return size * x[-1]
    if isinstance(op, ops.Conv):
        return size * math.prod(others[0][1:])
    if isinstance(op, ops.ConvTranspose):
        return math.prod(x) * math.prod(others[0][1:])
    if op.definition is b.scaled_dot_product_attention:
        return (math.prod(x) + size) * others[0][-2]
    return size
