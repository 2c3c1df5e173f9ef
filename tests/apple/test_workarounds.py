"""The smallest program for each fault of Apple's interpreter, with ours as the reference."""

import numpy as np
import pytest

from corelane import AIProgram
from corelane.assets.apple import writer
from corelane.errors import ExecutionError, UnitUnavailableError
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder.core import emit
from corelane.ir.types import Spec
from corelane.runtime import SpecializationOptions
from corelane_testing import OpTest, TemporaryModelAsset, compare_outputs
from tests.programs import build

pytestmark = pytest.mark.unit_independent

MATRIX = np.arange(1, 10, dtype=np.float32).reshape(3, 3)


def loop_that_passes_a_value_along(x):
    start = [x, x * 3, b.as_index(0)]
    return b.while_loop(lambda y, z, k: k < 3, lambda y, z, k: [y + z, y, k + 1], start)[1]


def loop_that_reuses_memory(x):
    def step(y, k):
        column, row = b.take(x, k[None], 1), b.take(y, k[None], 0)
        return [b.where(b.arange(3)[:, None] == k[None], row, y - column * row), k + 1]

    return b.while_loop(lambda y, k: k < 3, step, [x, b.as_index(0)])[0]


def scatter_of_what_is_selected(x):
    at = b.argwhere(x < 0)[:, 0]
    return b.scatter(x, [at], b.take(x, at, 0))


def narrow_scale(x):
    codes, zeros = np.int8([[1, 2], [3, 4]]), np.zeros((2, 1))
    parts = codes, np.float16([[0.5], [2]]), zeros.astype(np.int8), zeros.astype(np.float32)
    return emit(ops.BlockwiseShiftScale, *map(b.constant, parts)) + x


AVOIDED = {
    "a narrow scale": (narrow_scale, MATRIX[:2, :2].copy()),
    "a complex constant": (lambda x: x * 2j, np.complex64([1, 1j])),
    "complex padding": (lambda x: b.pad(x, [(1, 1)]), np.complex64([1, 1j])),
    "a cast that wraps": (lambda x: x.astype(np.int8), np.int32([300, -200])),
    "a cast there and back": (lambda x: x.astype(np.int32).astype(np.float32), MATRIX / 2),
    "argmax of NaN": (lambda x: b.argmax(x, 0), np.float32([1, np.nan, 3])),
    "a product of nothing": (lambda x: b.prod(x, 1), np.ones((64, 0), np.float32)),
    "a grid of indices": (
        lambda x: b.scatter(x, [b.constant(np.int32([[0, 2], [1, 3]]))], b.reshape(x, [2, 2])),
        np.float32([1, 2, 3, 4]),
    ),
    "an empty scatter": (scatter_of_what_is_selected, MATRIX[0]),
    "a loop that passes a value along": (loop_that_passes_a_value_along, MATRIX),
    "a loop that reuses memory": (loop_that_reuses_memory, MATRIX),
    "the constants of a sum": (lambda x: (x + 1) - 1, np.float32([1e-9, np.nan, -np.inf])),
    "the constants of a product": (lambda x: x * 1e30 * 1e-30, np.float32([1e20])),
}
NOT_AVOIDED = {
    "an integer product overflows": (lambda x: x @ x, np.full((2, 2), 2**20, np.int32)),
    "a negative power of 1 is 0": (lambda x: x ** (x - 3), np.int32([1, 1])),
    "it cannot compare complex numbers": (lambda x: x != x * x, np.complex64([1, 1j])),
    "it cannot broadcast to a dynamic size of 0": (lambda x: b.argwhere(x < 0) * 2, MATRIX),
}


async def apple_agrees(function, x):
    results = []
    with TemporaryModelAsset(build(function, Spec.of(x))) as asset:
        for unit in ("interpreter", "apple"):
            options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
            try:
                async with asset.executable(options) as model:
                    results.append(await model.load_function("main")({"x": x}))
            except (ExecutionError, UnitUnavailableError):
                assert unit == "apple"
                return False
    return compare_outputs(*results)


@pytest.mark.parametrize("fault", AVOIDED)
async def test_the_written_form_avoids_a_real_fault(fault, monkeypatch):
    # In this order, or uninitialised memory could still hold the right answer.
    with monkeypatch.context() as patch:
        patch.setattr(writer, "add_apple_workarounds", lambda module: None)
        assert not await apple_agrees(*AVOIDED[fault]), "Apple has fixed it: drop the workaround"
    assert await apple_agrees(*AVOIDED[fault])


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=pytest.mark.xfail(reason=name)) for name in NOT_AVOIDED]
)
async def test_a_fault_that_no_form_avoids(fault):
    assert await apple_agrees(*NOT_AVOIDED[fault])


LATE_READ = """
coreai.graph @main(%s: !coreai.handle<tensor<f32>> {coreai.name = "s"},
                   %x: tensor<f32> {coreai.name = "x"})
    -> (!coreai.token {coreai.name = "s"}, tensor<f32> {coreai.name = "old"}) {
  %new = coreai.abs %x : tensor<f32> -> tensor<f32>
  %0 = coreai.create_token : !coreai.token
  %old, %1 = coreai.read_handle %s, %0
      : (<tensor<f32>>, !coreai.token) -> (tensor<f32>, !coreai.token)
  %2 = coreai.write_handle %s, %new, %1
      : (<tensor<f32>>, tensor<f32>, !coreai.token) -> !coreai.token
  coreai.output %2, %old : !coreai.token, tensor<f32>
}
"""


def test_a_state_is_read_before_its_new_value_is_computed(monkeypatch):
    inputs = {"x": np.array(-2, np.float32), "s": np.array(7, np.float32)}
    expected = {"old": inputs["s"], "s": abs(inputs["x"])}
    test = OpTest(None, inputs, coreai_program=AIProgram.parse(LATE_READ), torch_out=expected)
    assert not test.run("apple").failures
    monkeypatch.setattr(writer, "add_apple_workarounds", lambda module: None)
    assert test.run("apple").failures, "Apple has fixed it: drop the workaround"
