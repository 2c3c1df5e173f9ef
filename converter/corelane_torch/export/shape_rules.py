"""Replaces, while torch traces a model, its rules for result shapes that assume too much.

torch unrolls a recurrent layer to learn its shapes, which fixes the sequence length. torchvision
declares that `nms` keeps at least two boxes, which export then turns into a check.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._library import simple_registry
from torch._library.utils import Kernel
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from corelane_torch.fx_nodes import static_value

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd
_RECURRENT = [
    getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
]


@contextmanager
def general_shape_rules() -> Iterator[None]:
    """Inside this block, a sequence may have any length, and `nms` may keep any number of boxes."""
    with ExitStack() as undo:
        for op in _RECURRENT:
            undo.callback(_install, op, unroll := op.py_kernels[_KEY])
            _install(op, partial(_shapes_only, unroll))
        if hasattr(torch.ops.torchvision, "nms"):
            # `register_fake` would refuse: torchvision says which module must define this rule.
            rules = simple_registry.singleton.find("torchvision::nms").fake_impl.kernels
            rules.append(Kernel(_kept, __name__))
            undo.callback(rules.pop)
        yield


def _kept(boxes: torch.Tensor, *_: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _install(op: OpOverload, kernel: Callable[..., Any]) -> None:
    op.py_kernels[_KEY] = kernel
    op._dispatch_cache.clear()


def _shapes_only(unroll: Callable[..., Any], x: torch.Tensor, hidden: Any, *rest: Any) -> Any:
    *_, bidirectional, batch_first = rest
    # With a proxy mode, the ops that run here are recorded, so they must be the real ones.
    if get_proxy_mode() or static_value(x.shape[int(batch_first)]) is not None:
        return unroll(x, hidden, *rest)
    states = [hidden] if isinstance(hidden, torch.Tensor) else hidden
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    time = int(batch_first)
    output = x.new_empty(x.shape[time], x.shape[1 - time], width).transpose(0, time)
    return output, *(state.new_empty(state.shape) for state in states)
