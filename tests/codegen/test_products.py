"""Products from every stored form, at sizes that leave a remainder in each loop."""

import operator

import numpy as np
import pytest

from corelane.codegen.generate import generate
from corelane.compiler.interface import Settings
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import quantization as q
from corelane.ir.builder.core import emit
from corelane.ir.types import Spec
from corelane.units.cpu import native_engine
from tests.codegen.support import assert_agrees, assert_close, load, normal, program_for
from tests.compression.common import call
from tests.programs import build

pytestmark = pytest.mark.unit_independent

ROWS = 0, 1, 2, 5, 8, 9, 13, 70
"""Of the activations: none, the few that stream the weights, and strips with each kind of end."""

f16, f32, bf16 = dtypes.float16, dtypes.float32, dtypes.bfloat16


def random_codes(dtype, shape):
    """Every finite value of the dtype occurs."""
    bits = np.random.default_rng(0).integers(0, 2 ** dtypes.bits(dtype), shape, dtype=np.uint8)
    finite = np.isfinite(dtypes.numbers(bits.view(dtype)).astype(np.float32))
    return np.where(finite, bits, 0).view(dtype)


def dense(dtype, shape=(37, 75)):
    return shape, lambda: b.constant(normal(*shape, dtype=dtype)).astype(f32)


def linear(codes, counts, scales=f32, *, zero=False, bias=False, shape=(38, 192)):
    def make():
        steps = np.abs(normal(*counts)) if scales == dtypes.float8_e8m0fnu else normal(*counts)
        zeros = random_codes(codes, counts) if zero else np.zeros(counts, codes)
        parts = (
            random_codes(codes, shape),
            steps.astype(scales),
            zeros,
            np.where(bias, normal(*counts), np.float32(0)),
        )
        return emit(ops.BlockwiseShiftScale, *map(q.stored, parts))

    return shape, make


def palette(bits, entries, groups=19, shape=(38, 96)):
    def make():
        indices = q.stored(random_codes(dtypes.UNSIGNED_BY_BITS[bits], shape))
        table = normal(*[1] * (len(shape) - 2), groups, 1, 2**bits, 1, dtype=entries)
        return q.look_up(indices, table).astype(f32)

    return shape, make


def scaled_palette(bits, entries, groups, scales, shape=(38, 192)):
    def make():
        indices = q.stored(random_codes(dtypes.UNSIGNED_BY_BITS[bits], shape))
        levels = q.look_up(indices, normal(groups, 1, 2**bits, 1, dtype=entries))
        offset = normal(1, *scales, dtype=entries)[0]
        return q.shift_scale(levels, normal(*scales, dtype=entries), offset=offset).astype(f32)

    return shape, make


ROUNDABLE = {
    "int4": linear(dtypes.int4, (38, 6), f16),
    "uint4, zero points, blocks of 64": linear(dtypes.uint4, (19, 3), zero=True),
    "int8 by row": linear(dtypes.int8, (38, 1), bf16),
    "uint8, zero points": linear(dtypes.uint8, (38, 6), zero=True),
    "int8, cast": (
        (38, 64),
        lambda: emit(ops.Cast, q.stored(random_codes(dtypes.int8, (38, 64))), dtype=f32),
    ),
}
WEIGHTS = {
    "float32": dense(f32),
    "float16": dense(f16),
    "bfloat16": dense(bf16),
    **ROUNDABLE,
    "int4, bias, blocks of 16": linear(dtypes.int4, (38, 12), zero=True, bias=True),
    "int4, blocks of 96": linear(dtypes.int4, (38, 2)),
    "int8 by column": linear(dtypes.int8, (1, 192)),
    "int2": linear(dtypes.int2, (38, 6), zero=True),
    "uint2": linear(dtypes.uint2, (1, 1)),
    "float8_e4m3": linear(dtypes.float8_e4m3fn, (38, 1)),
    "float8_e5m2": linear(dtypes.float8_e5m2, (2, 6)),
    "float4": linear(dtypes.float4_e2m1fn, (38, 6), dtypes.float8_e8m0fnu),
    **{f"palette{bits}": palette(bits, f16) for bits in (1, 2, 3, 4, 6, 8)},
    **{f"palette{bits} of float32": palette(bits, f32, groups=38) for bits in (2, 4, 6, 8)},
    "palette4 of bfloat16": palette(4, bf16, groups=1),
    "palette4, channel scales": scaled_palette(4, f16, 1, (38, 1)),
    "palette3 in groups, scales in other groups": scaled_palette(3, f32, 2, (19, 1)),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_product_in_either_direction(name, target):
    (outputs, inputs), make = WEIGHTS[name]

    def both(x, y):
        w = make()
        return b.concatenate([x @ b.transpose(w, [1, 0]), y @ w], 1)

    assert_agrees(both, *((normal(n, inputs), normal(n, outputs)) for n in ROWS))


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_engine_is_given_the_stored_bytes_and_no_expanded_copy(name):
    (_, inputs), make = WEIGHTS[name]
    program = build(lambda x: x @ b.transpose(make(), [1, 0]), Spec((None, inputs), f32))
    prepared, flow, _ = native_engine.prepare_for(program.module, "main", Settings())
    largest = max(generate(prepared, flow, 0, Settings()).constants, key=len)
    resources = program.module.resources
    assert any(np.shares_memory(largest, resources.packed(x).data) for x in resources)


@pytest.mark.parametrize("name", ROUNDABLE)
def test_rounded_activations(name, target):
    """They are exact for blocks of whole numbers whose largest is 127, and close for others."""
    (_, inputs), make = WEIGHTS[name]
    whole = [np.clip(np.rint(normal(n, inputs) * 50), -127, 127) for n in ROWS]
    for x in whole:
        x[:, 3::32] = -127
        x[:, :32] *= 0.25
    rounding = {"allow_activation_rounding": True}

    def model(x):
        return x @ b.transpose(make(), [1, 0])

    native = assert_agrees(model, *zip(whole), **rounding)
    assert "round" in str(native.placement)
    exact = load(program_for(model, list(zip(whole))), "interpreter")
    actual, expected = (call(function, normal(3, inputs)) for function in (native, exact))
    assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 0.02


def test_a_nan_survives_the_rounding_of_activations():
    _, make = WEIGHTS["int4"]
    x = np.zeros((2, 192), np.float32)
    x[1, 40] = np.nan
    assert_agrees(lambda x: x @ b.transpose(make(), [1, 0]), [x], allow_activation_rounding=True)


@pytest.mark.parametrize(
    "weight",
    [
        linear(dtypes.int4, (6, 3), shape=(6, 21)),
        linear(dtypes.int4, (6, 4), shape=(6, 96)),
        palette(3, f32, groups=3, shape=(6, 25)),
        scaled_palette(2, f16, 1, (38, 6)),
        scaled_palette(8, f16, 1, (38, 1)),
    ],
    ids=["odd rows", "blocks of 24", "palette with odd rows", "block scales", "large tables"],
)
def test_a_form_that_no_kernel_reads_is_expanded_once(weight):
    (_, inputs), make = weight
    assert_agrees(lambda x: x @ b.transpose(make(), [1, 0]), [normal(3, inputs)])


@pytest.mark.parametrize("name", ["float16", "int4, bias, blocks of 16", "float4", "palette3"])
def test_rows_of_a_compressed_table_are_looked_up(name):
    _, make = WEIGHTS[name]
    assert_agrees(lambda at: b.take(make(), at, 0), [np.int32([[36, 0], [-1, 7]])], share=0)


@pytest.mark.parametrize(
    "experts",
    [
        dense(f16, (4, 10, 64)),
        linear(dtypes.int4, (4, 10, 2), shape=(4, 10, 64)),
        palette(4, f16, groups=1, shape=(4, 10, 64)),
    ],
    ids=["float16", "int4", "palette4"],
)
def test_gathered_experts(experts, target):
    def model(x, chosen):
        return b.gather_mm(x, b.swapaxes(experts[1](), 1, 2), None, chosen)

    chosen = np.int32([[3, 0], [1, 1], [-2, 0]])
    assert_agrees(model, (normal(3, 1, 1, 64), chosen), (normal(1, 1, 11, 64), chosen[:1]))


@pytest.mark.parametrize("name", ["float16", "int4", "palette4"])
def test_a_1x1_convolution_is_a_product(name):
    (outputs, inputs), make = WEIGHTS[name]

    def model(x):
        return b.conv(x, b.reshape(make(), [outputs, inputs, 1, 1]), [1, 1], [1, 1])

    assert_agrees(
        model, *([normal(n, inputs, 1, tokens)] for n, tokens in ((1, 1), (2, 3), (1, 20)))
    )


def test_a_table_that_is_an_input_is_read_as_the_left_operand():
    def model(table, x):
        return q.dequantize(table, np.float32(0.5), np.int8(3)) @ x

    table = random_codes(dtypes.int8, (1, 70, 64))
    assert_agrees(model, *((table, normal(1, 64, n)) for n in (1, 12)))


def test_batches_broadcast_and_no_size_need_be_static(target):
    sizes = (1, 1, 1, 1), (2, 3, 0, 5), (3, 2, 33, 1), (2, 50, 70, 130), (2, 3, 4, 0)
    calls = [(normal(n, 1, rows, k), normal(3, k, columns)) for n, rows, k, columns in sizes]
    assert_agrees(lambda x, y: x @ y, *calls)


@pytest.mark.parametrize("threads", [1, 2])
def test_bias_activation_and_residual_are_the_epilogue_of_one_kernel(threads):
    def layer(x, residual):
        y = x @ b.transpose(b.constant(normal(301, 700)), [1, 0])
        return b.gelu(y + b.constant(normal(301))) + residual

    calls = [(normal(2, n, 700), normal(2, n, 301)) for n in (1, 3, 257)]
    assert_agrees(layer, *calls, threads=threads)
    static = program_for(layer, calls[-1:])
    source = native_engine.translate(static.module, "main", Settings()).generated.source
    assert source.count("CALL(") == 2  # The macro's definition, and one use.


def test_a_special_value_reaches_only_its_own_row_and_column():
    x, w = normal(11, 40), normal(40, 21)
    x[2, 39], x[4, 0], w[39, 20] = np.nan, np.inf, -np.inf
    calls = [(x[:rows], w) for rows in (5, 11)]
    assert_agrees(lambda x, w: x @ w, *calls)
    assert_agrees(lambda x, w: x @ b.transpose(w, [1, 0]), *((x, w.T) for x, w in calls))


def test_half_precision_is_rounded_once_after_the_sum():
    x, w = np.full((1, 4096), 1, f16), np.full((4096, 3), 0.75, f16)
    assert_close(
        call(load(program_for(operator.matmul, [(x, w)])), x, w), np.full((1, 3), 3072, f16), 0
    )
