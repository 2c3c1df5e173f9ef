"""The stages of an `OpTest`, and their products."""

import gc

import numpy as np
import pytest
import torch

from corelane.compression import quantize
from corelane.errors import UnitUnavailableError
from corelane_testing import MismatchError, OpTest, get_ir, replay, validate_numerical_output_sync
from corelane_torch import TorchConverter
from tests.support import module, run_python

pytestmark = pytest.mark.unit_independent

X = torch.tensor([1.0, 2.0])


def accumulator():
    return module(lambda self, x: self.total.add_(x).neg(), total=torch.ones(2))


def wrong_neg():
    converter = TorchConverter()
    converter.register_torch_lowering("aten::neg", allow_override=True)(lambda x: x * -2)
    return converter


def test_each_stage_has_a_product(op_test, tmp_path):
    case = op_test(accumulator(), (X,), num_calls=2)
    assert "aten.neg" in str(case.export().exported["main"])
    assert case.convert().program.functions["main"].state_names == ["b_total"]
    assert case.save(tmp_path / "m.aimodel").asset.path == tmp_path / "m.aimodel"
    assert case.recording.calls[1].outputs["neg"].tolist() == [-3, -5]
    run = case.run("cpu")
    assert [call.final_state["b_total"].tolist() for call in run.results.values()] == [
        [2, 3],
        [3, 5],
    ]
    assert (run.placements[0].unit, run.failures) == ("cpu", [])
    case.assert_matches_eager().dump(tmp_path / "fixture")
    assert replay(tmp_path / "fixture").facts["calls"] == 2


def test_the_ir_before_and_after_a_pass(op_test):
    case = op_test(module(lambda x: x.sin() + x.sin()), (X,), run_optimize_passes=False)
    case.check_ir("CHECK-COUNT-2: coreai.sin")
    with pytest.raises(RuntimeError, match="no match"):
        case.optimize(["cse", "dead-code"]).check_ir("CHECK-COUNT-2: coreai.sin")


def test_run_reports_a_mismatch_and_the_assertion_raises_it(op_test):
    case = op_test(accumulator(), (X,), converter=wrong_neg())
    (failure,) = case.run().failures
    assert (failure.name, failure.comparison.metrics.max_error) == ("neg", 3)
    with pytest.raises(MismatchError, match="output 'neg' differs"):
        case.assert_matches_eager()


async def test_both_forms_work_in_an_async_test(op_test):
    case = op_test(accumulator(), (X,), converter=wrong_neg())
    with pytest.raises(MismatchError):
        case.assert_matches_eager()
    with pytest.raises(MismatchError):
        await case.assert_matches_eager_async()


def test_a_change_to_the_program_is_tested_even_after_a_run(op_test):
    case = op_test(torch.nn.Linear(64, 64), (torch.randn(1, 64),), unit="interpreter")
    quantize(case.assert_matches_eager().program, "int4")
    with pytest.raises(MismatchError):
        case.assert_matches_eager()


def test_the_model_and_inputs_are_copied_at_once(op_test):
    model, x = accumulator(), X.clone()
    case = op_test(model, {"x": x})
    model.total.zero_(), x.zero_()
    np.testing.assert_array_equal(case.recording.calls[0].outputs["neg"], [-2, -3])


def test_positional_inputs_with_dynamic_shapes_by_name(op_test):
    shapes = {"x": {0: torch.export.Dim("n", min=1)}}
    case = op_test(module(lambda x, y: x * y.sum()), (X, X), dynamic_shapes=shapes)
    case.check_ir("CHECK: %arg0: tensor<?xf32>{{.*}}%arg1: tensor<2xf32>").assert_matches_eager()


def test_a_temporary_asset_lasts_as_long_as_its_test():
    case = OpTest(accumulator(), (X,))
    assert (path := case.save().asset.path).exists()
    del case
    gc.collect()
    assert not path.parent.exists()


def test_unit_overrides_the_selection():
    given = {"model": module(lambda x: x + 1), "x": torch.tensor([1e6])}
    validate_numerical_output_sync(**given, unit="cpu")
    with pytest.raises(MismatchError, match="on neural_engine"):
        validate_numerical_output_sync(**given, unit=["cpu", "neural_engine"])
    with pytest.raises(UnitUnavailableError, match="'tpu' does not exist"):
        validate_numerical_output_sync(**given, unit="tpu")
    with pytest.raises(TypeError, match="at least one unit"):
        validate_numerical_output_sync(**given, unit=[])


def test_get_ir_takes_a_converter_and_leaves_it_unchanged():
    converter = wrong_neg()
    for _ in range(2):
        assert "dense<-2" in get_ir(module(lambda x: -x), converter=converter, x=X)


@pytest.mark.slow
def test_without_pytest():
    script = """
import sys, torch
from corelane_testing import OpTest
case = OpTest(torch.nn.ReLU(), (torch.randn(3),)).assert_matches_eager()
print(case.run().unit, "pytest" in sys.modules)
"""
    assert run_python("-c", script).stdout == "interpreter False\n"
