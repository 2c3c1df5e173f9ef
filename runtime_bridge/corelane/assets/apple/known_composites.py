"""Apple's composites as ours, where they mean the same, so that they reach the fused kernels."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.header import Composite

_ATTENTION = "scaled_dot_product_attention"
_OURS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(b.layer_norm, b.rms_norm, b.group_norm, b.batch_norm, b.log_softmax),
        *(b.scaled_dot_product_attention, b.floor, b.ceil),
        *(b.rope, b.gather_mm, b.gated_delta_update),
    )
}


def rebuild_known(
    composite: Composite, operands: Sequence[Tensor], inline: Callable[[], Sequence[Tensor]]
) -> Sequence[Tensor] | None:
    """`None` if it can stay as it is. A variant of ours that the kernels lack is inlined."""
    if composite.name not in _OURS:
        # Its pools take their windows as arguments, which our ops need to see as constants.
        literals = (x for x in operands if ops.literal_of(x.value) is not None)
        takes_settings = any(x.dtype in dtypes.INTEGER and x.ndim == 1 for x in literals)
        return inline() if takes_settings else None
    arguments: dict[str, Any] = dict(zip(composite.input_names, operands, strict=True))
    arguments |= {key: value for key, value in composite.items if key != "version"}
    # Attributes are float32, which is not enough to rebuild a float64 body from.
    if composite.attrs.get("version") != 1 or any(x.dtype == dtypes.float64 for x in operands):
        return inline()
    if composite.name == _ATTENTION and not _is_our_attention(operands, composite):
        return inline()
    function = _OURS[composite.name]
    try:
        bound = inspect.signature(function).bind(**arguments)
    except TypeError:
        return inline()
    results = function(*bound.args, **bound.kwargs)
    return results if isinstance(results, tuple) else [results]


def _is_our_attention(operands: Sequence[Tensor], composite: Composite) -> bool:
    if len(operands) < 3 or any(x.ndim != 4 for x in operands[:3]):
        return False
    query, key, value = (x.shape for x in operands[:3])
    # Nothing but the body says which corner a causal mask starts from, or if a mask replaces it.
    is_square = query[2] is not None and query[2] == key[2]
    is_banded = composite.attrs.get("is_causal") or composite.attrs.get("window_size")
    if is_banded and (not is_square or "attn_mask" in composite.input_names):
        return False
    return query[0] == key[0] and key[:2] == value[:2]
