"""Each fused kernel gives the answer of its body, which is what the interpreter runs."""

import numpy as np
import pytest

from corelane.codegen import rules as native_rules
from corelane.ir import builder as b
from corelane.ir.composites import BUILT_IN
from corelane.ir.types import Spec
from corelane.units.cpu.onnx import fused as cpu_fused
from corelane.units.gpu import fused as gpu_fused
from tests.compression.test_kernels import WEIGHTS
from tests.differential.running import differences, runner
from tests.programs import build

pytestmark = pytest.mark.unit_independent

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def attention(**attrs):
    return lambda *operands: b.scaled_dot_product_attention(*operands, **attrs)


def from_projections(**attrs):
    """With tokens before heads, which selects other kernels on cpu."""
    return lambda *qkv: attention(**attrs)(*(b.swapaxes(x, 1, 2) for x in qkv))


def on_first_keys(q, k, v, mask, count):
    return attention()(q, k[:, :, :count], v[:, :, :count], mask[..., :count])


def product(name):
    return lambda x: x @ b.transpose(WEIGHTS[name][0](), [1, 0]), normal(
        3, WEIGHTS[name][1].shape[1]
    )


X, IMAGE = normal(2, 3, 16), normal(2, 4, 3, 3)
Q, K, V = normal(1, 4, 3, 8), normal(1, 2, 5, 8), normal(1, 2, 5, 8)
VISIBLE = np.array([[0, 1, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]], bool)
BIAS = np.where(VISIBLE, normal(3, 5), -np.inf).astype(np.float32)
ALL_LOWEST = np.full((1, 5), np.finfo(np.float32).min)
SQUARE, LONG = [normal(1, 2, 4, 8) for _ in range(3)], [normal(1, 512, 1, 8) for _ in range(3)]
ONE_QUERY, FOUR = Q[:, :, :1], np.array(4, np.int32)

CASES = {
    "floor": (b.floor, 4 * X),
    "ceil": (b.ceil, 4 * X),
    "layer_norm": (lambda *x: b.layer_norm(*x, axes=[2], eps=1e-5), X, normal(16), normal(16)),
    "rms_norm": (lambda *x: b.rms_norm(*x, axes=-1, eps=1e-5), X, normal(16)),
    "group_norm": (
        lambda *x: b.group_norm(*x, num_groups=2, num_channels=4, eps=1e-5),
        *(IMAGE, normal(4), normal(4)),
    ),
    "batch_norm": (
        lambda *x: b.batch_norm(*x, eps=1e-5),
        *(IMAGE, normal(4), normal(4), normal(4), np.abs(normal(4))),
    ),
    "batch_norm, stored": (
        lambda x: b.batch_norm(x, *map(b.constant, np.float32([[1, 2, 0, 3]] * 4)), eps=1e-5),
        IMAGE,
    ),
    "layer_norm, far from zero": (
        lambda x: b.layer_norm(
            x, *map(b.constant, np.ones((2, 16), np.float32)), axes=[2], eps=1e-5
        ),
        np.round(X * 4) / 4 + 64,
    ),
    "log_softmax": (lambda x: b.log_softmax(x, axis=2), X),
    "log_softmax, first axis": (lambda x: b.log_softmax(x, axis=0), X),
    "rope": (b.rope, Q, normal(3, 4), normal(3, 4)),
    "rope, interleaved": (lambda *x: b.rope(*x, dims=4, interleaved=True), Q, *normal(2, 3, 2)),
    "rope, counting": (b.rope, Q),
    "rope, frequencies": (lambda x, freqs: b.rope(x, freqs=b.clip(freqs, -9, 9)), Q, normal(4)),
    "gather_mm": (
        lambda x, y, at: b.gather_mm(x, y, None, at),
        *(X, normal(3, 16, 2), np.int32([2, 0])),
    ),
    "scaled_dot_product_attention": (attention(), Q, K, V),
    "attention, causal": (attention(is_causal=True), *SQUARE),
    "attention, causal over more keys": (attention(is_causal=True), Q, K, V),
    "attention, causal, in blocks": (attention(is_causal=True), *normal(3, 1, 2, 8, 8)),
    "attention, window": (attention(window_size=2, scale=0.5), Q, K, V),
    "attention, boolean mask": (attention(), Q, K, V, VISIBLE),
    "attention, additive mask": (attention(), Q, K, V, BIAS),
    "attention, sinks": (attention(), Q, K, V, VISIBLE, normal(4)),
    "attention, projections": (from_projections(), *(x.swapaxes(1, 2) for x in (Q, K, V))),
    "attention, projections and mask": (
        lambda q, k, v, mask: attention()(*(b.swapaxes(x, 1, 2) for x in (q, k, v)), mask),
        *(x.swapaxes(1, 2) for x in (Q, K, V)),
        VISIBLE,
    ),
    "attention, tiles": (from_projections(), *LONG),
    "attention, cache": (on_first_keys, ONE_QUERY, K, V, VISIBLE[2:], FOUR),
    "attention, cache and bias": (on_first_keys, ONE_QUERY, K, V, BIAS[2:], FOUR),
    "attention, one key of a cache": (on_first_keys, ONE_QUERY, K, V, VISIBLE[:1], FOUR),
    "attention, cache unseen": (on_first_keys, ONE_QUERY, K, V, VISIBLE[1:2], FOUR),
    "attention, cache and lowest bias": (on_first_keys, ONE_QUERY, K, V, ALL_LOWEST, FOUR),
    **{name: product(name) for name in ("int8 by channel", "int4", "int4 with zero points")},
    "softmax": (lambda x: b.softmax(x, 2), X),
    "gelu": (b.gelu, X),
    "gelu, tanh": (lambda x: b.gelu(x, approximate="tanh"), X),
    "silu": (b.silu, X),
}


def test_every_fused_kernel_has_a_case():
    tables = cpu_fused.FUSED, native_rules.FUSED, gpu_fused.FUSED
    fused = {name for name, known in BUILT_IN.items() if any(known in table for table in tables)}
    assert {"rope"} <= fused - {"runtime_assert"} <= CASES.keys()


@pytest.mark.parametrize("unit", ["cpu", "cpu:native", "gpu"])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_gives_the_answer_of_its_body(name, unit):
    function, *examples = CASES[name]
    program = build(function, *map(Spec.of, examples))
    found = differences(runner(program, "interpreter"), runner(program, unit), examples)
    assert not found, "\n".join(found)
