"""Attention, on its operands as the projections left them where that saves moving the heads."""

from typing import Any

import numpy as np
from onnx_ir import Value

from corelane.ir import dtypes, ops
from corelane.ir.types import Spec, spec_of
from corelane.passes.rewrite import setting
from corelane.units.cpu.fused.cache_attention import LOWEST, attend_to_caches, cuts_of_caches
from corelane.units.cpu.fused.table import fused
from corelane.units.cpu.onnx_graph import dtype_of
from corelane.units.cpu.segment import Segment

_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]
_FEWEST_KEYS_IN_TILES = 512
"""From here on, the scores of one head outgrow a core's cache."""


def _is_plain(
    query: Spec, key: Spec, is_causal: bool, window_size: int, scale: float = 1, **others: Any
) -> bool:
    # ONNX lines a causal mask up with the first key and the composite with the last; and it
    # scales queries and keys by the square root of the scale.
    is_square = query.shape[2] is not None and query.shape[2] == key.shape[2]
    return not window_size and (is_square or not is_causal) and scale > 0 and "sinks" not in others


@fused("scaled_dot_product_attention", _is_plain)
def attention(
    g: Segment, query: Value, key: Value, value: Value, attn_mask: Any = None, **attrs: Any
) -> Any:
    mask = None if attn_mask is None else _full_mask(g, attn_mask)
    options: dict[str, Any] = {"is_causal": int(attrs["is_causal"]), "scale": attrs.get("scale")}
    (_, heads, queries, width), (_, key_heads, keys, _) = g.shape(0), g.shape(1)
    if mask is not None and (cuts := cuts_of_caches(g)):
        return attend_to_caches(g, query, cuts, mask, options["scale"])

    joined = [_heads_side_by_side(g, position, dtype_of(query)) for position in range(3)]
    if None in (*joined, heads, key_heads) or queries == 1:
        return g("Attention", query, key, value, mask, **options)

    is_uniform = (heads, width) == (key_heads, g.shape(2)[3])
    if (
        is_uniform
        and mask is None
        and not attrs["is_causal"]
        and (keys or 0) >= _FEWEST_KEYS_IN_TILES
    ):
        scale = options["scale"]
        result = g(
            "MultiHeadAttention", *joined, num_heads=heads, scale=scale, domain="com.microsoft"
        )
    else:
        result = g("Attention", *joined, mask, q_num_heads=heads, kv_num_heads=key_heads, **options)
    # The model's own transpose follows, and ONNX Runtime cancels the two.
    by_head = g("Reshape", result, [0, 0, heads, g.shape(2)[3]])
    return g("Transpose", by_head, perm=_SWAP_HEADS_AND_TOKENS)


def _heads_side_by_side(g: Segment, position: int, dtype: dtypes.DType) -> Any:
    """An operand as (batch, tokens, heads * width), if it was just transposed from that."""
    swap, (_, heads, _, width) = g.fusable(position, ops.Transpose), g.shape(position)
    if not (swap and heads and width) or setting(swap, "permutation") != _SWAP_HEADS_AND_TOKENS:
        return None
    return g("Reshape", g.cast(g.value(swap.operands[0]), dtype), [0, 0, heads * width])


def _full_mask(g: Segment, mask: Value) -> Any:
    if spec_of(g.op.operands[3]).dtype != dtypes.bool_:
        # The kernel takes the lowest float for -inf, and gives zeros for a row of it.
        just_above = np.nextafter(LOWEST, np.float32(0))
        mask = g("Where", g.test("Equal", mask, LOWEST), just_above, mask)
    # It broadcasts a mask over batch and heads, but not over tokens.
    *_, rows, columns = 1, 1, *g.shape(3)
    tokens = (0, 2) if rows == 1 else 1, (1, 2) if columns == 1 else 1
    return g("Expand", mask, g.sizes(1, 1, *tokens))
