"""What the cpu unit does for speed: each rewrite is seen in its graph, and keeps the answers."""

import mmap
from functools import partial

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from corelane.ir import builder as b
from corelane.ir.types import Spec
from corelane.runtime import SpecializationOptions
from corelane.units import Settings
from corelane.units.cpu import attention_trimming
from corelane.units.cpu.onnx import weight_memory
from corelane.units.cpu.onnx_engine import split
from corelane_testing import (
    TemporaryModelAsset,
    filecheck_pattern,
    validate_numerical_output,
)
from tests.programs import build
from tests.support import convert, module

pytestmark = [
    pytest.mark.parametrize("compute_unit_kind", ["cpu"]),
    pytest.mark.usefixtures("compute_unit_kind"),
]
validate = partial(validate_numerical_output, no_fallback=True)


def optimized(function, *inputs):
    (program := convert(function, *inputs)).optimize()
    return program


def nodes(function, *inputs):
    """The names of the ONNX nodes, in order, with their attributes."""
    _, pieces, _ = split(optimized(function, *inputs).module, "main", Settings())
    found = (n for x in pieces.code.values() for n in onnx.load_from_string(x.protobuf).graph.node)
    return "\n".join(f"{n.op_type}({', '.join(a.name for a in n.attribute)})" for n in found)


def over_a_cache(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def with_cache(k, v):
    """The caches are states, as each call writes the slot `at`."""

    def forward(self, q, mask, new, at):
        return over_a_cache(q, self.k.index_copy_(2, at, new), self.v.index_copy_(2, at, new), mask)

    return module(forward, k=k.clone(), v=v.clone())


def step(q, mask, new=0.5, at=2):
    written = torch.full((2, 2, 1, q.shape[-1]), new)
    return {"q": q, "mask": mask, "new": written, "at": torch.tensor([at])}


Q, K, V = torch.randn(2, 4, 2, 8), torch.randn(2, 2, 40, 8), torch.randn(2, 2, 40, 8)


def test_attention_reads_only_as_far_as_its_mask_sees():
    program = optimized(over_a_cache, Q, K, V, torch.ones(2, 40, dtype=torch.bool))
    program.optimize(["trim-attention", "dead-code"])
    checks = """
        // CHECK-LABEL: @main
        // CHECK: coreai.reduce_max
        // CHECK: %[[K:.*]] = coreai.slice %arg1, {{.*}} -> tensor<2x2x?x8xf32>
        // CHECK: %[[V:.*]] = coreai.slice %arg2, {{.*}} -> tensor<2x2x?x8xf32>
        // CHECK: %[[MASK:.*]] = coreai.slice %arg3, {{.*}} -> tensor<2x?xi1>
        // CHECK: @scaled_dot_product_attention_{{.*}}(%arg0, %[[K]], %[[V]], %[[MASK]])
    """
    filecheck_pattern(program, checks)


def test_attention_among_as_many_queries_as_keys_is_not_trimmed():
    program = optimized(over_a_cache, K, K + 1, V, torch.ones(40, 40, dtype=torch.bool))
    before = str(program)
    program.optimize(["trim-attention"])
    assert str(program) == before


def test_a_users_composite_that_is_only_named_like_attention_is_not_trimmed():
    @b.composite
    def scaled_dot_product_attention(query, key, value, attn_mask):
        return query * 2

    specs = [Spec.of(x.numpy()) for x in (Q, K, torch.ones(2, 40))]
    program = build(lambda q, k, mask: scaled_dot_product_attention(q, k, k, mask), *specs)
    before = str(program)
    program.optimize(["trim-attention"])
    assert str(program) == before


@pytest.mark.parametrize("is_additive", [False, True])
async def test_trimmed_attention_keeps_its_answers(is_additive):
    def mask(*ends):
        visible = (torch.arange(40) < torch.tensor(ends).reshape(2, 1, 2, 1)) & (
            torch.arange(40) != 2
        )
        return torch.where(visible, torch.randn(40), -torch.inf) if is_additive else visible

    masks = [mask(1, 2, 9, 5), mask(40, 3, 3, 3), mask(0, 0, 0, 0), mask(0, 7, 1, 1)]
    await validate(model=with_cache(K, V), calls=[step(Q, one) for one in masks])


@pytest.mark.parametrize(
    ("query", "cache", "is_in_place"),
    [(Q[:, :, :1], K, True), (Q[:, :, :1, :6], K[..., :6], False), (Q, K, False)],
)
def test_one_query_reads_a_cache_where_it_lies(query, cache, is_in_place):
    inputs = step(query, torch.ones(1, 40, dtype=torch.bool))
    found = nodes(with_cache(cache, cache), *inputs.values())
    assert ("GroupQueryAttention" in found) == is_in_place
    assert found.count("Slice") == (1 if is_in_place else 3)  # The mask is always cut.


@pytest.mark.parametrize("hidden", [False, -torch.inf, torch.finfo().min])
@pytest.mark.parametrize("rows", [(1,), (2, 1, 1), (1, 4, 1), (2, 4, 1)], ids=str)
async def test_one_query_keeps_its_answers(rows, hidden):
    def call(ends):
        visible = (torch.arange(40) < ends) & (torch.arange(40) != 2)
        mask = visible if hidden is False else torch.where(visible, torch.randn(40), hidden)
        return step(Q[:, :, :1], mask)

    ends = torch.randint(1, 40, (*rows, 1))
    some_blind = ends * (ends != ends.max())
    calls = [call(one) for one in (ends, some_blind, ends * 0, ends * 0 + 1, ends + 40)]
    await validate(model=with_cache(K, V), calls=calls)


FIVE_KEYS = (torch.arange(40) < 5)[None]


@pytest.mark.parametrize("queries", [1, 2])
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf, 3e38])
async def test_a_special_value_that_a_call_writes_to_a_hidden_slot_shows(special, queries):
    q = Q[:, :, :queries].abs() + 2
    calls = [step(q, FIVE_KEYS, new, 30) for new in (1.0, special, 1.0, 1.0)]
    calls.insert(2, step(q, FIVE_KEYS))
    await validate(model=with_cache(K, V), calls=calls)


async def test_a_cache_is_scanned_only_after_the_user_could_write_to_it(monkeypatch):
    inputs, scans, scan = step(Q[:, :, :1], FIVE_KEYS), [], attention_trimming._is_moderate
    monkeypatch.setattr(
        attention_trimming, "_is_moderate", lambda cache: scans.append(1) or scan(cache)
    )

    async def is_nan():
        (result,) = (await function(inputs, state)).values()
        return np.isnan(result.numpy()).any()

    with TemporaryModelAsset(optimized(with_cache(K, V), *inputs.values())) as asset:
        async with asset.executable(SpecializationOptions.cpu_only()) as model:
            function, state = model.load_function(), model.make_state()
            assert ([await is_nan() for _ in range(3)], len(scans)) == ([False] * 3, 2)
            slot = state["b_v"].numpy()[0, 0, 30]
            assert not await is_nan()
            slot[0] = np.nan
            assert await is_nan()
            del slot
            state.reset()
            scans.clear()
            assert ([await is_nan() for _ in range(3)], len(scans)) == ([False] * 3, 2)


@pytest.mark.parametrize(
    "cut", [np.s_[:, :, 1:], np.s_[:, :, ::2], np.s_[:, :1], np.s_[:]], ids=str
)
async def test_a_cut_that_the_model_makes_is_kept(cut):
    def attend(q, k, mask):
        keys = k[:, :, : mask.shape[1]][cut]
        return over_a_cache(q, keys, keys, mask[:, : keys.shape[2]])

    calls = [{"q": Q[:, :, :1], "k": K, "mask": torch.randn(1, n)} for n in (10, 6, 30)]
    shapes = {"mask": {1: Dim.DYNAMIC}}
    await validate(model=module(attend), calls=calls, dynamic_shapes=shapes)


def from_projections(x):
    q, k, v = (part.unflatten(-1, (2, 4)).transpose(1, 2) for part in x.chunk(3, -1))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(("tokens", "kernel"), [(5, "Attention"), (600, "MultiHeadAttention")])
async def test_attention_takes_heads_as_the_projections_left_them(tokens, kernel):
    x = torch.randn(2, tokens, 24)
    checks = f"""
        // CHECK-NOT: Transpose
        // CHECK: {{{{^}}}}{kernel}({{{{.*}}}}num_heads
    """
    filecheck_pattern(nodes(from_projections, x), checks)
    await validate(model=module(from_projections), x=x)


def rotary(x, angles):
    both = torch.cat([angles, angles], -1)
    return x * both.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * both.sin()


@pytest.mark.parametrize(
    ("shape", "is_fused"),
    [((3, 4), True), ((2, 1, 3, 4), True), ((1, 4), True), ((5, 3, 4), False)],
)
async def test_a_rotary_embedding_that_heads_share_is_one_kernel(shape, is_fused):
    x, angles = torch.randn(2, 5, 3, 8), torch.randn(shape)
    assert ("RotaryEmbedding" in nodes(rotary, x, angles)) == is_fused
    await validate(model=module(rotary), x=x, angles=angles)


@pytest.mark.parametrize(("tokens", "node"), [(1, "Reshape"), (2, "Transpose")])
async def test_moving_only_axes_of_size_one_is_a_reshape(tokens, node):
    def swap(x):
        return x.transpose(1, 2)

    x = torch.randn(2, tokens, 3, 4)
    filecheck_pattern(nodes(swap, x), f"// CHECK: {node}")
    await validate(model=module(swap), x=x)


async def test_a_session_follows_each_call_to_its_own_state():
    def forward(self, x, at):
        self.rows[at] = x
        return x * 2

    program = convert(module(forward, rows=torch.zeros(3)), torch.ones(1), torch.tensor([0]))
    with TemporaryModelAsset(program) as asset:
        async with asset.executable(SpecializationOptions.cpu_only()) as model:
            function, first, second = model.load_function(), model.make_state(), model.make_state()
            for number, state in enumerate([first, first, second, first], 1):
                await function({"x": np.float32([number]), "at": np.int32([number % 3])}, state)
    assert [state["b_rows"].numpy().tolist() for state in (first, second)] == [[0, 4, 2], [3, 0, 0]]


def test_pages_are_dropped_only_where_the_file_still_has_them(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_memory, "_MIN_BYTES", 0)
    (tmp_path / "file").write_bytes(b"a" * 8192)
    with (tmp_path / "file").open("rb") as file:
        shared, private = (
            np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.uint8)[1:]
            for access in (mmap.ACCESS_READ, mmap.ACCESS_COPY)
        )
    private[0] = 0
    assert [weight_memory._read_only_file(x) is not None for x in (shared, private)] == [
        True,
        False,
    ]
    with weight_memory.dropping_pages([shared, private, np.ones(2)]):
        assert (shared[0], private[0]) == (ord("a"), 0)
