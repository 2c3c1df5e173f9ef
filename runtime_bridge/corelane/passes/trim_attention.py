"""Let attention over a cache read only as far as its mask lets some query see.

A call then costs what the cache holds, not what it could hold. This makes a size dynamic, which
only some units like, so it is theirs to run and not part of the default pipeline. One result can
change: a NaN in a slot that no query sees no longer spreads.
"""

from typing import Any

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.module import Module
from corelane.passes.cse import eliminate_common_subexpressions
from corelane.passes.patterns import call_of
from corelane.passes.rewrite import rewrite

_FEWEST_KEYS = 32
_KEYS_A_QUERY = 4
"""With fewer keys than this for each query, they are not a cache."""


def trim_attention(module: Module) -> None:
    trimmed = []

    def trim(op: ops.Invoke) -> Tensor | None:
        if not (call := call_of(module, op.result, b.scaled_dot_product_attention)):
            return None
        operands, attrs = call
        inputs: dict[str, Any] = {name: Tensor(value) for name, value in operands.items()}
        mask = inputs.get("attn_mask")
        # A causal mask or a window counts back from the last key.
        if mask is None or attrs.get("is_causal") or attrs.get("window_size"):
            return None
        if not _is_over_a_cache(inputs["query"], inputs["key"], mask):
            return None
        end = _end_of_visible_keys(mask)
        inputs |= {name: inputs[name][:, :, :end] for name in ("key", "value")}
        trimmed.append(op)
        return b.scaled_dot_product_attention(**inputs | {"attn_mask": mask[..., :end]}, **attrs)

    rewrite(module, ops.Invoke, trim)
    if trimmed:
        eliminate_common_subexpressions(module)  # Layers share their mask.


def _is_over_a_cache(query: Tensor, key: Tensor, mask: Tensor) -> bool:
    queries, keys = query.shape[2] or 1, key.shape[2] or 0
    # The attribute `scale` is a float32, which is not enough to rebuild a float64 body from.
    if mask.shape[-1:] != (keys,) or query.dtype == dtypes.float64:
        return False
    return keys >= max(_FEWEST_KEYS, _KEYS_A_QUERY * queries)


def _end_of_visible_keys(mask: Tensor) -> Tensor:
    """At least 1, as kernels refuse to attend to nothing."""
    visible = mask if mask.dtype == dtypes.bool_ else mask != -float("inf")
    to_some_query = b.any(visible, range(mask.ndim - 1))
    return b.maximum(b.amax(b.where(to_some_query, b.positions(to_some_query, 0) + 1, 0)), 1)
