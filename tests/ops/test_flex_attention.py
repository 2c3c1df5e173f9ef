"""`flex_attention`, with functions that read tensors, masks, and grouped heads."""

import pytest
import torch
from torch.export import Dim
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from corelane_testing import validate_numerical_output
from tests.support import converted_once, module

pytestmark = [converted_once, pytest.mark.slow]


def inputs(length, key_heads=4):
    heads = {"q": 4, "k": key_heads, "v": key_heads}
    return {name: torch.randn(2, count, length, 8) for name, count in heads.items()}


async def test_a_learned_bias_at_any_length():
    def forward(self, q, k, v):
        def biased(score, batch, head, i, j):
            return score.tanh() + self.table[head, (i - j).clamp(-2, 2) + 2]

        return flex_attention(q, k, v, biased, enable_gqa=True)

    await validate_numerical_output(
        model=module(forward, table=torch.randn(4, 5)),
        calls=[inputs(6, key_heads=2), inputs(9, key_heads=2)],
        dynamic_shapes={name: {2: Dim.DYNAMIC} for name in "qkv"},
        other_sizes=False,
    )


async def test_a_mask_of_documents_that_hides_whole_rows():
    def forward(q, k, v, documents):
        def is_visible(batch, head, i, j):
            return (i > j) & (documents[batch, i] == documents[batch, j])

        mask = create_block_mask(is_visible, 2, None, 6, 6, device="cpu")
        return flex_attention(q, k, v, block_mask=mask, scale=0.5, return_lse=True)

    documents = torch.tensor([[0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 2]])
    await validate_numerical_output(model=module(forward), documents=documents, **inputs(6))
