"""Fused loops, views and control flow, against the interpreter."""

import numpy as np
import pytest

from corelane.compiler.interface import Settings
from corelane.errors import ExecutionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.units.cpu import native_engine
from tests.codegen.support import assert_agrees, load, normal, program_for
from tests.compression.common import call

pytestmark = pytest.mark.unit_independent

SHAPES = (1, 1, 1), (2, 3, 37), (1, 2, 20011), (70, 9, 65), (0, 3, 2), (2, 3, 0)


def kernel_calls(function, *inputs):
    module = program_for(function, [inputs]).module
    return native_engine.translate(module, "main", Settings()).generated.source.count("  CALL(")


def rms_norm_by_hand(x):
    return x * b.rsqrt(b.mean(x * x, -1, keepdims=True) + 1e-5)


ONE_LOOP = {
    "chain": lambda x: b.tanh(x * 2 + 1) * b.sigmoid(x) - b.erf(x),
    "chain through views": lambda x: b.exp(b.swapaxes(x + 1, 0, 2)[::2])[:, 1:] * 3,
    "rms norm": rms_norm_by_hand,
    "layer norm": lambda x: b.layer_norm(x, *[b.asarray(1, x.dtype)] * 2, axes=[2], eps=1e-5),
    "softmax": lambda x: b.softmax(x / 3, -1),
    "log softmax": lambda x: b.log_softmax(x, axis=2),
    "sum of a chain": lambda x: b.sum(abs(x) + 1, -1, keepdims=True),
}
OTHERS = {
    "sum of columns": lambda x: b.sum(abs(x), 0),
    "softmax of columns": lambda x: b.softmax(x, 0),
    "overall maximum": lambda x: b.amax(x, [0, 1, 2]),
    "flattened transpose": lambda x: b.flatten(b.swapaxes(x, 0, 1) * 2),
    "concatenation": lambda x: b.concatenate([x, -x[:, :1], x * x], 1),
    "running sum": lambda x: b.accumulate(abs(x), 1, "sum"),
    "sorting": lambda x: b.argsort(b.rint(x), 2, descending=True),
}


@pytest.mark.parametrize("name", ONE_LOOP | OTHERS)
def test_dynamic_sizes(name):
    assert_agrees((ONE_LOOP | OTHERS)[name], *([normal(*shape)] for shape in SHAPES), share=3e-6)


@pytest.mark.parametrize("name", ONE_LOOP)
def test_a_chain_is_one_loop(name):
    assert kernel_calls(ONE_LOOP[name], normal(4, 3, 37)) == 1


def test_a_dynamic_size_of_one_broadcasts():
    shapes = ((3, 5), (3, 5)), ((1, 5), (4, 1)), ((2, 1), (1, 7)), ((0, 1), (1, 1))
    native = assert_agrees(lambda x, y: (x + 1) * y, *((normal(*x), normal(*y)) for x, y in shapes))
    with pytest.raises(ExecutionError, match=r"the sizes \d and \d do not broadcast"):
        call(native, normal(2, 5), normal(3, 5))


@pytest.mark.parametrize("function", [b.exp, b.erf, b.tanh, b.sigmoid], ids=lambda f: f.__name__)
def test_elementary_functions_are_right_to_a_few_ulps(function, target):
    magnitudes = np.concatenate([np.geomspace(1e-30, 80, 4000), np.linspace(0, 6, 4000)])
    x = np.float32([*magnitudes, *-magnitudes, 88.7, 88.8, -110, np.inf, -np.inf, np.nan])
    actual = call(load(program_for(function, [[x]])), x)
    wide = x.astype(np.float64)
    exact = call(load(program_for(function, [[wide]]), "interpreter"), wide)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(actual, exact.astype(np.float32), rtol=4e-7, atol=4e-39)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_each_op_of_a_fused_chain_rounds(dtype, target):
    x = np.concatenate([normal(999) * 300, [np.nan, np.inf, 1e-7, 65504]]).astype(dtype)
    assert_agrees(lambda x: (x * x + x) / 3 - x, [x], share=0)


def test_a_bad_index_is_an_error_even_if_its_element_is_never_read():
    x, at = normal(5, 3), np.int32([1, 4, 2])
    native = assert_agrees(lambda x, at: b.take(x, at, 0)[:1], (x, at), (x, at - 5), (x, at[:0]))
    for bad in (5, -6):
        with pytest.raises(
            ExecutionError, match=f"index {bad} is out of bounds for axis 0 with size 5"
        ):
            call(native, x, np.int32([0, 0, bad]))


def test_a_loop_whose_tensor_grows_contains_a_branch():
    def model(x, turns):
        def step(count, rows):
            new = b.cond(count % 2 == 0, lambda: [x * 2], lambda: [b.concatenate([x, x + 1])])[0]
            return [count + 1, b.concatenate([rows, new * count.astype(x.dtype)])]

        return b.while_loop(lambda count, _: count < turns, step, [turns * 0, x])[1]

    assert_agrees(
        model, *((normal(n, 3), np.array(turns, np.int32)) for n, turns in ((1, 0), (2, 5)))
    )
