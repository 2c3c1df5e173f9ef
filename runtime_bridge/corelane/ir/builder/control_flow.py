"""Branches, loops and assertions on values that are only known at run time."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Region

from corelane.errors import IRError
from corelane.ir import dtypes, ops
from corelane.ir.builder import reductions
from corelane.ir.builder.composites import built_in
from corelane.ir.builder.core import Size, Tensor, as_index, current, is_static, refine
from corelane.ir.builder.shapes import reshape
from corelane.ir.types import Shape, Spec, tensor_type

__all__ = ["cond", "for_each", "require", "while_loop"]


def cond(
    predicate: Tensor,
    if_true: Callable[[], Sequence[Tensor]],
    if_false: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """The results of `if_true()` if `predicate`, a tensor of one element, is non-zero, and of
    `if_false()` otherwise.

    The two must return the same number of tensors, with matching dtypes and ranks. A size that
    differs between them becomes dynamic. They may use any tensor built earlier.
    """
    builder, flag = current(), _flag(predicate)
    branches = [builder.nested(Block()), builder.nested(Block())]
    results = []
    for branch, function in zip(branches, (if_true, if_false), strict=True):
        with branch.active():
            results.append([*function(), *_random_state()])
    shapes = [_common_shape(x.shape, y.shape) for x, y in zip(*results, strict=True)]
    for branch, values in zip(branches, results, strict=True):
        with branch.active():
            branch.insert(ops.Yield.assemble([x.value for x in map(with_shape, values, shapes)]))
    types = [tensor_type(Spec(shape, x.dtype)) for shape, x in zip(shapes, results[0], strict=True)]
    regions = [Region(branch.block) for branch in branches]
    return _keep_random_state(builder.insert(ops.If.assemble([flag.value], types, regions=regions)))


def while_loop(
    test: Callable[..., Tensor], step: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
) -> list[Tensor]:
    """Starting from `initial`, replace the values with `step(*values)` while `test(*values)` is
    true, and return the last values.

    `test` returns a tensor of one element. `step` must keep each value's dtype and shape.
    """
    builder, initial = current(), [*initial, *_random_state()]
    types = [x.value.type for x in initial]
    head, body = builder.nested(Block(arg_types=types)), builder.nested(Block(arg_types=types))
    with head.active():
        given = _keep_random_state(list(map(Tensor, head.block.args)))
        results = [_flag(test(*given)), *given, *_random_state()]
        head.insert(ops.Condition.assemble([x.value for x in results]))
    with body.active():
        given = _keep_random_state(list(map(Tensor, body.block.args)))
        values = zip([*step(*given), *_random_state()], initial, strict=True)
        body.insert(ops.Yield.assemble([with_shape(new, old.shape).value for new, old in values]))
    regions = [Region(head.block), Region(body.block)]
    loop = ops.While.assemble([x.value for x in initial], types, regions=regions)
    return _keep_random_state(builder.insert(loop))


def _random_state() -> list[Tensor]:
    """The generator's state, if there is one. Branches and loops pass it on as a last value."""
    state = current().random_state
    return [] if state is None else [state]


def _keep_random_state(values: list[Tensor]) -> list[Tensor]:
    """Continue from the generator's state among `values`, and return the others."""
    if current().random_state is None:
        return values
    *others, current().random_state = values
    return others


def for_each(
    count: Size, step: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
) -> list[Tensor]:
    """Replace the values with `step(index, *values)` for each int32 `index` below `count`."""
    if is_static(count, 0):
        return list(initial)
    return while_loop(
        lambda index, *_: index < count,
        lambda index, *values: [index + 1, *step(index, *values)],
        [as_index(0), *initial],
    )[1:]


def require(condition: Tensor | bool, message: str) -> None:
    """Assert that every element of `condition` is non-zero.

    A tensor is checked at run time, and raises `ExecutionError` with `message`. A Python bool is
    checked at once, and raises `IRError`.
    """
    if isinstance(condition, Tensor):
        ASSERTION(reductions.all(condition.astype(dtypes.bool_)), message=message)
    elif not condition:
        raise IRError(message)


def runtime_assert(condition: Tensor, *, message: str) -> Tensor:
    """The dialect has no op that fails, so a runtime that lacks this composite skips the check."""
    return condition


ASSERTION = built_in(runtime_assert, has_effects=True)


def _flag(predicate: Tensor) -> Tensor:
    return reshape(predicate, []).astype(dtypes.bool_)


def _common_shape(a: Shape, b: Shape) -> Shape:
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """`x` with exactly this static shape, which may know more or fewer sizes than its type does."""
    x = refine(x, shape)
    if x.shape == shape:
        return x
    return current().insert(ops.Cast.assemble([x.value], [tensor_type(Spec(shape, x.dtype))]))[0]
