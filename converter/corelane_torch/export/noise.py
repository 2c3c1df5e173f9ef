"""Gives eager PyTorch the random numbers that a converted program draws.

The generator is written again here, in NumPy, so that a test checks the IR's against it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload

from corelane.ir.dtypes import Array
from corelane_torch.export.eager_mode import EagerMode
from corelane_torch.export.random_ops import DEFINITIONS, aten, draw_floats, draw_integers

_FUNCTIONAL_FORMS = {
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.bernoulli_.Tensor: aten.bernoulli.Tensor,
    aten.normal_.default: aten.normal_functional.default,
    **{
        getattr(getattr(aten, f"{name}_"), overload): getattr(getattr(aten, name), overload)
        for name in ("cauchy", "exponential", "geometric", "log_normal", "random", "uniform")
        for overload in (("default", "from", "to") if name == "random" else ("default",))
    },
}


def threefry(key: Sequence[int], x: Array, y: Array) -> tuple[Array, Array]:
    """Threefry-2x32-20 of the counters `(x, y)`, which are uint32 vectors."""
    keys = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    x, y = x + keys[0], y + keys[1]
    for number, bits in enumerate(np.resize([13, 15, 26, 6, 17, 29, 16, 24], 20).tolist(), 1):
        x = x + y
        y = (y << bits | y >> (32 - bits)) ^ x
        if number % 4 == 0:
            group = number // 4
            x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x, y


class SameNoise(EagerMode):
    """In this context, torch's random ops draw as a program with this `random_state` does.

    `state` is advanced as the program advances it, and the context can be entered again.
    """

    def __init__(self, state: Array) -> None:
        super().__init__()
        self.state = np.array(state, np.int32)

    def run_op(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op is draw_floats:
            return self._floats(*args)
        if op is draw_integers:
            return self._integers(*args)
        if op in (aten.rrelu_with_noise.default, aten.rrelu_with_noise_.default):
            with self:
                result, _ = aten.rrelu_with_noise_functional(*args, **kwargs)
            return result if op is aten.rrelu_with_noise.default else args[0].copy_(result)
        if definition := DEFINITIONS.get(_FUNCTIONAL_FORMS.get(op, op)):
            with self:
                result = definition(*args, **kwargs)
            return args[0].copy_(result) if op in _FUNCTIONAL_FORMS else result
        return op(*args, **kwargs)

    def _draw(self, size: Sequence[int]) -> Array:
        """64 random bits for each element."""
        *key, draws = self.state.view(np.uint32).tolist()
        index = np.arange(np.prod(size), dtype=np.uint32)
        self.state[2:] += bool(index.size)
        high, low = threefry(key, index, np.full_like(index, draws))
        return np.asarray(high.astype(np.uint64) << 32 | low)

    def _floats(self, size: Sequence[int], distribution: str, dtype: torch.dtype) -> torch.Tensor:
        words = self._draw(size)
        if distribution == "uniform":
            bits = 1 - round(np.log2(torch.finfo(dtype).eps))
            values = (words >> (64 - bits)) / 2**bits
        else:
            bits = 31 if dtype == torch.float64 else 23
            values = -np.log(((words >> (64 - bits)) + 0.5) / 2**bits)
        if distribution == "normal":
            values = np.sqrt(2 * values) * np.cos(
                (words << 32 >> (64 - bits)) / 2**bits * 2 * np.pi
            )
        return torch.from_numpy(values).to(dtype).reshape(size)

    def _integers(self, size: Sequence[int], low: int, last: int) -> torch.Tensor:
        words, count = self._draw(size), last - low + 1
        scaled = ((words >> 32) * count + ((words & 0xFFFFFFFF) * count >> 32)) >> 32
        return torch.from_numpy(scaled.astype(np.int64) + low).reshape(size)
