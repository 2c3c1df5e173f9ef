"""The attention kernels against the composite's body."""

import numpy as np
import pytest

from corelane.ir import builder as b
from corelane.ir import dtypes
from tests.codegen.support import assert_agrees, normal

pytestmark = pytest.mark.unit_independent

LENGTHS = (1, 1), (1, 77), (4, 33), (5, 3), (25, 25), (50, 131), (0, 4), (2, 0)
"""Of queries and keys."""


def calls(dtype=np.float32, width=20, value_width=41):
    return [
        (
            normal(2, 4, queries, width, dtype=dtype),
            normal(2, 2, keys, width, dtype=dtype),
            normal(2, 2, keys, value_width, dtype=dtype),
        )
        for queries, keys in LENGTHS
    ]


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"is_causal": True},
        {"window_size": 3},
        {"is_causal": True, "window_size": 7, "scale": -1.5},
    ],
    ids=str,
)
def test_masks_that_attributes_give(attrs):
    assert_agrees(lambda *qkv: b.scaled_dot_product_attention(*qkv, **attrs), *calls(), share=1e-5)


@pytest.mark.parametrize("is_additive", [False, True])
def test_a_mask_and_sinks(is_additive, target):
    def with_mask(q, k, v):
        visible = normal(2, 1, q.shape[2], k.shape[2]) > 0
        visible[0, :, :1] = False
        bias = np.where(visible, normal(k.shape[2]), -np.inf).astype(np.float32)
        return q, k, v, bias if is_additive else visible, normal(4)

    assert_agrees(b.scaled_dot_product_attention, *(with_mask(*qkv) for qkv in calls()))


@pytest.mark.parametrize(
    ("dtype", "share"), [(dtypes.float16, 1e-3), (dtypes.bfloat16, 8e-3)], ids=str
)
def test_half_precision_is_read_in_place(dtype, share, target):
    assert_agrees(b.scaled_dot_product_attention, *calls(dtype, 64, 64), share=share)


def test_caches_that_have_their_tokens_last():
    def model(q, k, v):
        return b.scaled_dot_product_attention(q, b.swapaxes(k, 2, 3), b.swapaxes(v, 2, 3))

    assert_agrees(model, *((q, k.swapaxes(2, 3), v.swapaxes(2, 3)) for q, k, v in calls()))


@pytest.mark.parametrize("hidden", [-np.inf, -40000, -30])
def test_hidden_keys_are_skipped_only_where_they_cannot_matter(hidden):
    q, k, v = normal(1, 2, 9, 8), normal(1, 1, 40, 8), normal(1, 1, 40, 5)
    mask = np.where(np.arange(40) < 3 + np.arange(9)[:, None], 0, hidden).astype(np.float32)
    given = [(q, k, v, mask)]
    for special in (np.nan, np.inf, 1e6):
        for position in range(3):
            changed = [x.copy() for x in given[0]]
            changed[position][0, 0, -1, 2] = special
            given.append(tuple(changed))
    assert_agrees(b.scaled_dot_product_attention, *given, share=1e-5)
