"""Run PyTorch in float64, with or without noise that stands for rounding."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from corelane_testing.generate.modules.unspecified import why_unspecified

_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64)
_WIDER[torch.complex64] = torch.complex128


def widen(value: Any) -> Any:
    """A float tensor or dtype in 64 bits. Anything else is unchanged."""
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER.get(value.dtype, value.dtype))
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


class InFloat64(TorchDispatchMode):
    """Makes every op compute in float64, whatever dtypes the model's code names.

    Each new float is then multiplied by `1 + noise * n`, where `n` is normal. One `seed` gives the
    same `n` for any `noise`.
    """

    supports_higher_order_operators = True

    def __init__(self, noise: float = 0, seed: int = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._noise, self._generator = noise, torch.Generator().manual_seed(seed)
        self.unspecified: str | None = None
        """Why the run was stopped, if it has no single right answer."""

        self.peak = 0.0
        """The largest finite magnitude among the ops' float results."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, OpOverload) or func.is_view:
            return func(*args, **kwargs or {})
        if not self._noise and (reason := why_unspecified(func, args, kwargs or {})):
            self.unspecified = reason
            raise ValueError(reason)
        if func._schema.is_mutable:
            return func(*args, **kwargs or {})
        results = tree_map(widen, func(*tree_map(widen, args), **tree_map(widen, kwargs or {})))
        for x in () if self._noise else tree_leaves(results):
            if isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel():
                self.peak = max(self.peak, x.nan_to_num(0, 0, 0).abs().max().item())
        return tree_map_only(torch.Tensor, self.perturb, results)

    def perturb(self, x: torch.Tensor) -> torch.Tensor:
        """`x` with the noise of one rounding, and with the same strides."""
        if not (self._noise and (x.is_floating_point() or x.is_complex())):
            return x
        normal = torch.randn(x.shape, generator=self._generator, dtype=x.dtype)
        return x.clone().mul_(1 + self._noise * normal)
