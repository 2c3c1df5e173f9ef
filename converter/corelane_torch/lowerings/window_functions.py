"""The windows of signal processing. Export fixes their length, so they are constants."""

from collections.abc import Callable
from typing import Any

import numpy as np

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane.ir.dtypes import Array, DType
from corelane_torch.lowerings.common import static
from corelane_torch.lowerings.registry import aten, lowers


def _hamming(length: int, alpha: float = 0.54, beta: float = 0.46) -> Array:
    return alpha - beta * np.cos(np.linspace(0, 2 * np.pi, length))


def _register(packet: Any, symmetric: Callable[..., Array]) -> None:
    @lowers(*(getattr(packet, name) for name in packet.overloads() if "out" not in name))
    def window(length: int, *settings: Any, dtype: DType) -> Tensor:
        periodic, *shape = settings or [True]
        if static(length, "the length of a window") < 2:
            return b.full([length], 1, dtype)
        return b.constant(symmetric(length + periodic, *shape)[:length], dtype)


_register(aten.hann_window, np.hanning)
_register(aten.hamming_window, _hamming)
_register(aten.blackman_window, np.blackman)
_register(aten.bartlett_window, np.bartlett)
_register(aten.kaiser_window, lambda length, beta=12.0: np.kaiser(length, beta))
