"""Rewrite formulas into equal ones that never leave fp16's range on the way to their result."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import SSAValue

from corelane.compression.float32_ops import is_float32
from corelane.compression.masks import FP16_HIDDEN, is_attention_mask
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import Builder, current, rewriting
from corelane.ir.location import Location, location_of
from corelane.ir.module import Module, walk
from corelane.ir.types import spec_of
from corelane.metrics.signal_to_noise import HIGHEST_SENTINEL
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.patterns import RESHAPES, both_orders, call_of, number, operands
from corelane.passes.rewrite import producer, rewrite, setting

_LARGEST_SHIFT = 60_000


@dataclass(frozen=True)
class Rewrite:
    """One use of a stable form."""

    what: str
    location: Location


@dataclass
class StableForms:
    rewrites: list[Rewrite] = field(default_factory=list)
    wide: set[ops.Op] = field(default_factory=set)
    """New ops that read a mask before it is bounded, and so must stay in float32."""


def use_stable_forms(module: Module) -> StableForms:
    found = StableForms()

    def rule(op: ops.Op) -> Tensor | None:
        if not is_float32(op.result):
            return None
        forms = _stable_ratios(*op.operands) if isinstance(op, ops.Divide) else _stable_logs(op)
        what, result = next(forms, ("", None))
        if what:
            found.rewrites.append(Rewrite(what, location_of(op)))
        return result

    rewrite(module, ops.Divide | ops.Log | ops.Invoke, rule, raising=True)
    for graph in module.entry_points.values():
        _MaskBounder(module, graph, found).run()
    eliminate_dead_code(module)
    return found


def _stable_ratios(top: SSAValue, bottom: SSAValue) -> Iterator[tuple[str, Tensor]]:
    if (x := _under_one_plus_exp(bottom)) is not None:
        if list(operands(top, ops.Exp)) == [x.value]:
            yield "exp(x) / (1 + exp(x)) as a sigmoid", b.sigmoid(x)
        yield "a / (1 + exp(x)) with a sigmoid", Tensor(top) * b.sigmoid(-x)
    total, shape = producer(_behind_reshapes(bottom), ops.ReduceSum), spec_of(bottom).shape
    if total and total.operands[0] is top and (power := operands(top, ops.Exp)):
        x, axes = Tensor(power[0]), setting(total, "axes")
        if (1,) * (x.ndim - len(shape)) + shape == spec_of(total.result).shape:
            what = "exp(x) / sum(exp(x)) as a softmax"
            if len(axes) == 1:
                yield what, b.softmax(x, axes[0])
            shifted = b.exp(x - b.amax(x, axes, keepdims=True))
            yield what, shifted / b.sum(shifted, axes, keepdims=True)


def _stable_logs(op: ops.Op) -> Iterator[tuple[str, Tensor]]:
    what = "log(1 + exp(x)) as a softplus"
    if isinstance(op, ops.Invoke):
        power = operands(op.operands[0], ops.Exp) if call_of(op.result, b.log1p) else ()
        if power and not _is_minus_abs(power[0]):
            yield what, _softplus(Tensor(power[0]))
        return
    (argument,) = op.operands
    if (x := _under_one_plus_exp(argument)) is not None:
        yield what, _softplus(x)
    if scores := operands(argument, ops.Sigmoid):
        yield "log(sigmoid(x)) with a softplus", -_softplus(-Tensor(scores[0]))
    if softmax := producer(argument, ops.Softmax):
        x, axis = Tensor(softmax.operands[0]), setting(softmax, "axis")
        yield "log(softmax(x)) as a log_softmax", b.log_softmax(x, axis=axis)
    total = _behind_reshapes(argument).owner
    is_total = isinstance(total, ops.ReduceSum | ops.ReduceMean)
    if is_total and (power := operands(total.operands[0], ops.Exp)):  # type: ignore[union-attr]
        assert isinstance(total, ops.Op)
        x, axes = Tensor(power[0]), setting(total, "axes")
        shift = b.clip(b.amax(x, axes, keepdims=True), -_LARGEST_SHIFT, _LARGEST_SHIFT)
        reduce = b.sum if isinstance(total, ops.ReduceSum) else b.mean
        result = b.log(reduce(b.exp(x - shift), axes, keepdims=True)) + shift
        yield "log(sum(exp(x))) shifted by its maximum", _reshaped_as(result, argument)


def _softplus(x: Tensor) -> Tensor:
    return b.relu(x) + b.log1p(b.exp(-abs(x)))


def _is_minus_abs(value: SSAValue) -> bool:
    return any(operands(x, ops.Abs) and number(y) == -1 for x, y in both_orders(value, ops.Mul))


def _under_one_plus_exp(value: SSAValue) -> Tensor | None:
    powers = (operands(x, ops.Exp) for x, y in both_orders(value, ops.Add) if number(y) == 1)
    return next((Tensor(power[0]) for power in powers if power), None)


def _behind_reshapes(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, RESHAPES):
        value = value.owner.operands[0]
    return value


def _reshaped_as(x: Tensor, model: SSAValue) -> Tensor:
    """Apply the reshapes that lead to `model`."""
    if not isinstance(op := model.owner, RESHAPES):
        return x
    inner = _reshaped_as(x, op.operands[0])
    return current().insert(op.clone({op.operands[0]: inner.value}))[0]


class _MaskBounder:
    """Bounds the masks that `clamp_masks` leaves: those with -inf, and those from the caller."""

    def __init__(self, module: Module, graph: ops.Graph, found: StableForms) -> None:
        self._module, self._graph, self._found = module, graph, found
        self._infinite: set[SSAValue] = set()
        self._given: set[SSAValue] = set(filter(is_float32, graph.body.args))
        self._bounded: dict[object, tuple[Tensor, Tensor, Tensor]] = {}

    def run(self) -> None:
        for op in list(walk(self._graph.body)):
            if isinstance(op, ops.Constant):
                values = self._module.constant_value(op.result) if is_float32(op.result) else None
                if values is not None and values.size and values.min() == -np.inf:
                    self._infinite.add(op.result)
            elif op.is_view or op.only_moves or isinstance(op, ops.Add | ops.Where):
                for tainted in (self._infinite, self._given):
                    if not tainted.isdisjoint(op.operands):
                        tainted.update(filter(is_float32, op.results))
            elif isinstance(op, ops.Softmax) and op.operands[0] in self._infinite:
                self._bound_scores(op)
            else:
                for index, x in enumerate(op.operands):
                    if (x in self._infinite or x in self._given) and is_attention_mask(op, index):
                        self._bound_mask(op, index)

    def _bound_scores(self, op: ops.Op) -> None:
        with rewriting(self._module, op):
            x = Tensor(op.operands[0])
            shifted = x - b.amax(x, setting(op, "axis"), keepdims=True)
            op.operands[0] = b.maximum(shifted, FP16_HIDDEN).value
        self._found.rewrites.append(Rewrite("a mask of -inf bounded", location_of(op)))

    def _bound_mask(self, op: ops.Op, index: int) -> None:
        """A row that is all hidden keeps its result: zeros for -inf, and else a plain mean."""
        assert op.parent is not None
        if (key := (op.operands[index], op.parent)) not in self._bounded:
            last, mask = op.prev_op, Tensor(op.operands[index])
            with rewriting(self._module, op):
                peak = b.amax(b.with_rank(mask, 1), -1, keepdims=True)
                bounded = b.maximum(mask, FP16_HIDDEN)
                self._bounded[key] = bounded, peak > HIGHEST_SENTINEL, peak > -np.inf
            added = op.prev_op
            while added is not last and isinstance(added, ops.Op):
                self._found.wide.add(added)
                added = added.prev_op
        bounded, has_scores, has_keys = self._bounded[key]
        query, readers = Tensor(op.operands[0]), list(op.result.uses)
        with rewriting(self._module, op):
            op.operands[0] = (query * has_scores.astype(query.dtype)).value
            op.operands[index] = bounded.value
        with Builder(self._module, op.parent, op.next_op, op.location).active():
            result = Tensor(op.result) * has_keys.astype(query.dtype)
        for use in readers:
            use.operation.operands[use.index] = result.value
        self._found.rewrites.append(Rewrite("an attention mask bounded", location_of(op)))
