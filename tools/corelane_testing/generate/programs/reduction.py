"""Shrink a failing program to the few ops that show its fault, by delta debugging."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from corelane.errors import IRError
from corelane.ir import ops
from corelane.ir.module import ops_of
from corelane.ir.verify import verify
from corelane.passes import rewrite
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.inline import inline_composites
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.programs.checks import Check
from corelane_testing.generate.programs.extraction import Extractor
from corelane_testing.generate.rounding import Wrong

T = TypeVar("T")


@dataclass
class Reduction:
    """The smallest failing case so far, and what is wrong with it."""

    case: Case
    wrong: Wrong
    check: Check

    def run(self) -> "Reduction":
        """Reduce until no op or output can be removed, and no call or branch can be opened."""
        while self._remove_ops() or any(map(self._try, _opened(self.case))):
            pass
        return self

    def _remove_ops(self) -> bool:
        """Remove ops, and then outputs. Returns whether there are fewer ops than before."""
        before, parts = len(self.case.ops), Extractor(self.case)
        kept = _fewest(parts.ops, lambda some: self._try(parts.extract(some, parts.outputs(some))))
        _fewest(parts.outputs(kept), lambda some: self._try(parts.extract(kept, some)))
        return len(self.case.ops) < before

    def _try(self, case: Case) -> bool:
        try:
            verify(case.module)
        except IRError:
            return False
        verdict = self.check.verdict(case) if case.graph.returned else None
        if not isinstance(verdict, Wrong) or verdict.kind != self.wrong.kind:
            return False
        self.case, self.wrong = case, verdict
        return True


def _fewest(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Remove runs of items, from halves down to single ones, as long as the rest still fail."""
    kept, length = list(items), (len(items) + 1) // 2
    while length:
        for end in range(len(kept), 0, -length):
            if (rest := kept[: max(end - length, 0)] + kept[end:]) and fails(rest):
                kept = rest
        length = 0 if length == 1 else (min(length, len(kept)) + 1) // 2
    return kept


def _opened(case: Case) -> Iterator[Case]:
    """The case with one composite replaced by its body, or one branch by one of its sides."""
    for position, op in enumerate(ops_of(case.graph.body)):
        is_call = isinstance(op, ops.Invoke) and not isinstance(op, ops.MetalKernel)
        for side in (
            (0, 1) if isinstance(op, ops.If) else (0,) if is_call and not op.has_effects else ()
        ):
            opened = replace(case, module=case.module.clone())
            _open(opened, ops_of(opened.graph.body)[position], side)
            eliminate_dead_code(opened.module)
            yield opened


def _open(case: Case, op: ops.Op, side: int) -> None:
    if not isinstance(op, ops.If):
        inline_composites(case.module, case.graph.body, keep=lambda call: call is not op)
        return
    *body, end = ops_of(op.blocks[side])
    for inner in body:
        case.graph.body.insert_op_before(op.blocks[side].detach_op(inner), op)
    rewrite.replace(op, list(end.operands))
