"""Run PyTorch in float64, with or without noise that stands for rounding."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from corelane_testing.generate.modules.bounded_loops import BoundedLoops
from corelane_testing.generate.modules.unspecified import NORMWISE, why_unspecified

_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
_WIDER[torch.complex64] = torch.complex128


def widen(value: Any) -> Any:
    """A float tensor or dtype in 64 bits. Anything else is unchanged."""
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER.get(value.dtype, value.dtype))
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _makes_default_floats(op: OpOverload, result: Any) -> bool:
    """Whether the op computes float32 from numbers alone, as `hann_window` does."""
    types = {argument.name: str(argument.type) for argument in op._schema.arguments}
    is_factory = "dtype" in types and not any("Tensor" in name for name in types.values())
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return is_factory and not is_random and result.dtype == torch.float32


class InFloat64(BoundedLoops):
    """Makes every op compute in float64, whatever dtypes the model's code names.

    Each new float is then multiplied by `1 + noise * n`, where `n` is normal. One `seed` gives the
    same `n` for any `noise`. `coarsest` is the least precise of the model's own dtypes.
    """

    def __init__(self, coarsest: torch.dtype, noise: float = 0, seed: int = 0) -> None:
        super().__init__()
        self._coarsest = coarsest
        self._noise, self._generator = noise, torch.Generator().manual_seed(seed)
        self.unspecified: str | None = None
        """Why the run was stopped, if it has no single right answer."""

        self.peak = 0.0
        """The largest finite magnitude among the ops' float results."""

    def run_op(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the op in float64, or raise `ValueError` if its result is not specified."""
        if op.is_view:
            return op(*args, **kwargs)
        if not self._noise and (reason := why_unspecified(op, args, kwargs, self._coarsest)):
            self.unspecified = reason
            raise ValueError(reason)
        if op._schema.is_mutable:
            return op(*args, **kwargs)
        results = op(*tree_map(widen, args), **tree_map(widen, kwargs))
        if _makes_default_floats(op, results):
            results = op(*args, **{**kwargs, "dtype": torch.float64})
        results = tree_map(widen, results)
        for x in () if self._noise else tree_leaves(results):
            if isinstance(x, torch.Tensor) and x.dtype == torch.float64 and x.numel():
                self.peak = max(self.peak, x.nan_to_num(0, 0, 0).abs().max().item())
        perturb = partial(self.perturb, is_normwise=op.overloadpacket in NORMWISE)
        return tree_map_only(torch.Tensor, perturb, results)

    def rounded_again(self, x: torch.Tensor) -> torch.Tensor:
        """`x` with the noise of one rounding, in its own dtype."""
        return self.perturb(widen(x)).to(x.dtype)

    def perturb(self, x: torch.Tensor, *, is_normwise: bool = False) -> torch.Tensor:
        """`x` with the noise of one rounding, and with the same strides."""
        if not (self._noise and x.numel() and x.dtype in _WIDER.values()):
            return x
        noise = self._noise * torch.randn(x.shape, generator=self._generator, dtype=x.dtype)
        return x.clone().add_(noise * x.abs().max()) if is_normwise else x.clone().mul_(1 + noise)
