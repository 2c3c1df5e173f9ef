"""Margin losses, whose decompositions in torch differ from its kernels."""

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.common import not_negative
from corelane_torch.lowerings.registry import aten, lowers

_NONE, _MEAN, _SUM = range(3)


def _hinge(x: Tensor) -> Tensor:
    """Unlike a ReLU, it gives 0 for NaN."""
    return b.where(x > 0, x, 0)


def _reduced(violations: Tensor, reduction: int, *, is_batch: bool) -> Tensor:
    """From (samples, classes)."""
    losses = b.mean(violations, 1)
    if reduction == _NONE:
        return losses if is_batch else b.reshape(losses, [])
    return b.mean(losses, 0) if reduction == _MEAN else b.sum(losses, 0)


@lowers(aten.multi_margin_loss.default, promote="x", widen=True)
def multi_margin_loss(
    x: Tensor, target: Tensor, p: int, margin: float, weight: Tensor | None, reduction: int
) -> Tensor:
    scores, labels = b.with_rank(x, 2), not_negative(b.reshape(target, [-1, 1]))
    violations = _hinge(margin - b.take_along_axis(scores, labels, 1) + scores)
    counts = (violations > 0) & (b.positions(scores, 1).astype(labels.dtype) != labels)
    violations = violations if p == 1 else violations * violations
    if weight is not None:
        violations *= b.take(weight, labels, 0).astype(scores.dtype)
    return _reduced(b.where(counts, violations, 0), reduction, is_batch=target.ndim > 0)


@lowers(aten.multilabel_margin_loss_forward.default, promote="x", widen=True)
def multilabel_margin_loss_forward(
    x: Tensor, target: Tensor, reduction: int
) -> tuple[Tensor, Tensor]:
    """A sample's labels end at its first -1. One that is repeated counts each time."""
    scores, labels = b.with_rank(x, 2), b.with_rank(target, 2)
    b.require(labels >= -1, "a target is below -1")
    is_label = b.accumulate((labels < 0).astype(dtypes.int32), 1, "sum") == 0
    classes = b.positions(scores, 1).astype(labels.dtype)
    is_target = b.any(is_label[..., None] & (labels[..., None] == classes), 1)
    pairs = _hinge(1 - b.take_along_axis(scores, labels, 1)[..., None] + scores[:, None])
    violations = b.sum(b.where(is_label[..., None] & ~is_target[:, None], pairs, 0), 1)
    loss = _reduced(violations, reduction, is_batch=x.ndim > 1)
    return loss, b.reshape(is_target.astype(x.dtype), b.sizes(target))


@lowers(aten.multilabel_margin_loss.default, promote="x", widen=True)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return multilabel_margin_loss_forward(x, target, reduction)[0]
