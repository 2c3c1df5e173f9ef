"""torch's random ops, in terms of two ops that draw from corelane's generator.

The converter lowers these definitions, and `noise.SameNoise` runs them in eager PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from corelane_torch.fx_nodes import all_nodes

F = TypeVar("F", bound=Callable[..., Any])

aten, prims = torch.ops.aten, torch.ops.prims

torch.library.define(
    "corelane::draw_floats", "(SymInt[] size, str distribution, ScalarType kind) -> Tensor"
)
torch.library.define(
    "corelane::draw_integers", "(SymInt[] size, SymInt low, SymInt last) -> Tensor"
)
draw_floats = torch.ops.corelane.draw_floats.default
draw_integers = torch.ops.corelane.draw_integers.default
torch.library.register_fake(draw_floats, lambda size, _, kind: torch.empty(size, dtype=kind))
torch.library.register_fake(draw_integers, lambda size, *_: torch.empty(size, dtype=torch.int64))

DEFINITIONS: dict[Any, Callable[..., Any]] = {}

_STEPS = 2**30
"""A probability that is a number is compared as an integer, so that fp16 cannot change a mask."""

_GAMMA_ATTEMPTS = 8
"""Each is accepted with a probability above 0.95, so all are rejected less than once in 1e10."""


def is_seeded(op: Any) -> bool:
    """Whether the op may draw random numbers, depending on its arguments."""
    return op in DEFINITIONS or torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def is_random(node: Node) -> bool:
    """Whether the node draws random numbers. Dropout does not if it is switched off."""
    op = node.target
    if op in (draw_floats, draw_integers):
        return True
    if not (isinstance(op, OpOverload) and is_seeded(op)):
        return False
    given = {argument.name: argument.default_value for argument in op._schema.arguments}
    given |= dict(zip(given, node.args, strict=False)) | node.kwargs
    switches = ["train", "training", "dropout", "dropout_p", *["p"] * ("dropout" in op._opname)]
    return not any(given.get(name) == 0 for name in switches)


def has_random_ops(module: GraphModule) -> bool:
    """Whether a node of the graph, or of one of its subgraphs, draws random numbers."""
    return any(map(is_random, all_nodes(module)))


def _defines(*names: str) -> Callable[[F], F]:
    """Register a definition. Of the keyword arguments, only `dtype` and its own are passed on."""

    def register(function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            wanted = function.__kwdefaults__ or ()
            return function(*args, **{k: v for k, v in kwargs.items() if k in wanted})

        for name in names:
            packet, _, overload = name.removeprefix("prims.").partition(".")
            library = prims if name.startswith("prims.") else aten
            # Older releases of torch lack some overloads.
            if op := getattr(getattr(library, packet), overload or "default", None):
                DEFINITIONS[op] = call
        return function

    return register


def _floats(size: Sequence[int], distribution: str, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_complex:
        return draw_floats(size, distribution, dtype)  # type: ignore[no-any-return]
    parts = _floats([*size, 2], distribution, dtype.to_real())
    return torch.view_as_complex(parts * math.sqrt(0.5) if distribution == "normal" else parts)


def _wide(x: Tensor, distribution: str) -> Tensor:
    """A draw with the shape of `x`, in at least float32."""
    return _floats(x.shape, distribution, torch.promote_types(x.dtype, torch.float32))


@_defines("rand", "rand.generator")
def rand(size: Sequence[int], *, dtype: torch.dtype | None = None) -> Tensor:
    return _floats(size, "uniform", dtype)


@_defines("rand_like", "rand_like.generator")
def rand_like(x: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    return rand(x.shape, dtype=dtype or x.dtype)


@_defines("uniform")
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return _between(x.shape, low=low, high=high, dtype=x.dtype)


@_defines("prims.uniform")
def _between(size: Sequence[int], *, low: Any = 0, high: Any = 1, dtype: Any = None) -> Tensor:
    if dtype.is_complex:
        return torch.view_as_complex(
            _between([*size, 2], low=low, high=high, dtype=dtype.to_real())
        )
    fractions = rand(size, dtype=dtype).to(torch.promote_types(dtype, torch.float32))
    values = (fractions * (high - low) + low).to(dtype)
    return torch.where(values == high, low, values)  # It may have been rounded up.


@_defines("randn", "randn.generator")
def randn(size: Sequence[int], *, dtype: torch.dtype | None = None) -> Tensor:
    return _floats(size, "normal", dtype)


@_defines("randn_like", "randn_like.generator")
def randn_like(x: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    return randn(x.shape, dtype=dtype or x.dtype)


@_defines("normal_functional")
def normal_like(x: Tensor, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    values: Tensor = _wide(x, "normal") * std + mean
    return values.to(x.dtype)


@_defines("normal.float_float")
def normal_of_size(mean: Any, std: Any, size: Sequence[int], *, dtype: Any = None) -> Tensor:
    return normal_like(torch.empty(size, dtype=dtype), mean, std)


@_defines("prims.normal")
def _normal(size: Sequence[int], *, mean: Any = 0, std: Any = 1, dtype: Any = None) -> Tensor:
    return normal_of_size(mean, std, size, dtype=dtype)


@_defines("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(mean: Tensor | float, std: Tensor | float = 1.0) -> Tensor:
    if isinstance(std, Tensor):
        aten._assert_async.msg((std >= 0).all(), "a standard deviation is negative")
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    return normal_like(torch.broadcast_tensors(*tensors)[0], mean, std)


@_defines("log_normal")
def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return (_wide(x, "normal") * std + mean).exp().to(x.dtype)


@_defines("exponential")
def exponential(x: Tensor, rate: float = 1.0) -> Tensor:
    return (_wide(x, "exponential") / rate).to(x.dtype)


@_defines("geometric")
def geometric(x: Tensor, p: float) -> Tensor:
    return (_wide(x, "exponential") / -math.log1p(-p)).ceil().to(x.dtype)


@_defines("cauchy")
def cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    # The ratio of two normals, unlike a tangent, does not magnify the rounding of its argument.
    return (_wide(x, "normal") / _wide(x, "normal") * sigma + median).to(x.dtype)


@_defines("randint.low", "randint.low_generator")
def randint(low: int, high: int, size: Sequence[int], *, dtype: Any = None) -> Tensor:
    return draw_integers(size, low, high - 1).to(dtype or torch.int64)  # type: ignore[no-any-return]


@_defines("randint", "randint.generator")
def randint_from_zero(high: int, size: Sequence[int], *, dtype: Any = None) -> Tensor:
    return randint(0, high, size, dtype=dtype)


@_defines("randint_like.low_dtype", "randint_like.low_generator_dtype", "random.from")
def randint_like(x: Tensor, low: int, high: int | None, *, dtype: Any = None) -> Tensor:
    if high is None and x.is_floating_point():
        high = round(2 / torch.finfo(x.dtype).eps) + 1
    elif high is None:
        high = 2 if x.dtype == torch.bool else torch.iinfo(x.dtype).max + 1
    return randint(low, high, x.shape, dtype=dtype or x.dtype)


@_defines("randint_like", "randint_like.generator", "random.to", "random")
def randint_like_from_zero(x: Tensor, high: int | None = None, *, dtype: Any = None) -> Tensor:
    return randint_like(x, 0, high, dtype=dtype)


@_defines("randint_like.Tensor", "randint_like.Tensor_generator")
def randint_like_below(x: Tensor, high: Tensor, *, dtype: Any = None) -> Tensor:
    return randint_like(x, 0, high.long().item(), dtype=dtype)  # type: ignore[arg-type]


@_defines("randperm", "randperm.generator")
def randperm(count: int, *, dtype: Any = None) -> Tensor:
    return randint(1 - 2**31, 2**31, [count]).argsort(stable=True).to(dtype or torch.int64)


@_defines("bernoulli.p", "bernoulli.Tensor")
def bernoulli_like(x: Tensor, p: Tensor | float = 0.5) -> Tensor:
    if not isinstance(p, Tensor):
        return (randint(0, _STEPS, x.shape) < round(p * _STEPS)).to(x.dtype)
    aten._assert_async.msg(((p >= 0) & (p <= 1)).all(), "a probability is not between 0 and 1")
    # In fp16, a draw may be rounded up to 1.
    return ((rand(x.shape, dtype=torch.float32) < p) | (p == 1)).to(x.dtype)


@_defines("bernoulli")
def bernoulli(p: Tensor) -> Tensor:
    return bernoulli_like(p, p)


@_defines("native_dropout")
def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        return x * 0, torch.zeros_like(x, dtype=torch.bool)
    kept = bernoulli_like(x, 1 - p)
    return x * (kept / (1 - p)), kept.bool()


@_defines("rrelu_with_noise_functional")
def rrelu(
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2), noise.clone()
    slopes = torch.where(x > 0, 1, uniform(x, low, high))
    return x * slopes, slopes


@_defines("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    is_valid = ((weights >= 0) & (weights < math.inf)).all() & (weights > 0).any(-1).all()
    aten._assert_async.msg(is_valid, "a probability is negative, inf or NaN, or all are 0")
    if not replacement or (isinstance(count, int) and count == 1):
        # Each category arrives after an exponential time, at its own rate. The first ones win.
        times = _wide(weights, "exponential").log() - weights.log()
        times = torch.where(weights > 0, times, math.inf)
        if isinstance(count, int) and count == 1:
            return times.argmin(-1, keepdim=True)
        return times.argsort(dim=-1, stable=True).narrow(-1, 0, count).contiguous()
    ends = weights.cumsum(-1)
    total = ends[..., -1:]
    points = rand([*weights.shape[:-1], count], dtype=weights.dtype) * total
    # A point may be rounded up to the total, which is past the last category that can be drawn.
    last = (ends < total).sum(-1, keepdim=True)
    return torch.searchsorted(ends, points, right=True).minimum(last)


def _log_gamma_sample(shape: Tensor) -> Tensor:
    """Marsaglia and Tsang's rejection method. A shape below 1 is raised by 1, and scaled back."""
    d = torch.where(shape < 1, shape + 1, shape) - 1 / 3
    attempts = shape.expand(_GAMMA_ATTEMPTS, *shape.shape)
    x = _wide(attempts, "normal")
    log_v = 3 * torch.log1p(x * torch.rsqrt(9 * d))
    is_accepted = -_wide(attempts, "exponential") < x * x / 2 + d * (log_v - log_v.expm1())
    chosen = torch.where(is_accepted, log_v, 0).gather(0, is_accepted.byte().argmax(0)[None])[0]
    return d.log() + chosen - torch.where(shape < 1, _wide(shape, "exponential") / shape, 0)


@_defines("_standard_gamma")
def gamma(shape: Tensor, *_: Any) -> Tensor:
    return _log_gamma_sample(shape).exp().clamp(min=torch.finfo(shape.dtype).tiny).to(shape.dtype)


@_defines("_sample_dirichlet")
def dirichlet(shape: Tensor, *_: Any) -> Tensor:
    info = torch.finfo(shape.dtype)
    return _log_gamma_sample(shape).softmax(-1).clamp(info.tiny, 1 - info.eps / 2).to(shape.dtype)
