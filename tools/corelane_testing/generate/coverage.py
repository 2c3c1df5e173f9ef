"""Which ops, in which dtypes, a program has and a run of it reaches. Does not import torch."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Block

from corelane.ir import ops
from corelane.ir.location import location_of
from corelane.ir.module import Module, walk
from corelane.ir.types import TokenType, spec_of
from corelane_testing.recording.replay import Replay

_BOOKKEEPING = ops.Constant | ops.Terminator | ops.CreateToken


class Use(NamedTuple):
    """An op, with its mode if it has one, and the dtype of its first `DATA` operand."""

    op: str
    dtype: str

    @classmethod
    def of(cls, op: ops.Op) -> "Use":
        """The use that an op in a program stands for."""
        data = (x for x, role in zip(op.operands, op.roles, strict=True) if role is ops.Role.DATA)
        values = (x for x in (*data, *op.results) if not isinstance(x.type, TokenType))
        name = op.plain_label + (f"<{op.mode}>" if op.mode else "")
        return cls(name, next((str(spec_of(x).dtype) for x in values), ""))

    def __str__(self) -> str:
        return f"{self.op} ({self.dtype})"


def computing_ops(block: Block) -> list[ops.Op]:
    """The ops of a block and its regions, without constants, tokens and terminators."""
    return [op for op in walk(block) if not isinstance(op, _BOOKKEEPING)]


def ops_reached(module: Module, function: str) -> Iterator[ops.Op]:
    """A function's ops. A built-in composite counts as one, and any other as its body."""
    for op in computing_ops(module.graphs[function].body):
        is_opaque = op.definition or isinstance(op, ops.MetalLaunch)
        yield from (
            ops_reached(module, op.callee) if isinstance(op, ops.Invoke) and not is_opaque else [op]
        )


def uses_run(replay: Replay) -> Iterator[tuple[Use, bool]]:
    """Each use in the functions that a replay called, and whether the unit ran it itself."""
    module, called = replay.asset.module, {call.entry_point for call in replay.recording.calls}
    for name, placement in zip(module.entry_points, replay.placements, strict=True):
        fell_back = {(fallback.op, fallback.location) for fallback in placement.fallbacks}
        for op in ops_reached(module, name) if name in called else ():
            yield Use.of(op), (op.name, str(location_of(op))) not in fell_back
