"""Generated programs are valid, show planted faults, and pass on every unit, pass and format."""

import json

import numpy as np
import pytest

from corelane import AIProgram
from corelane.errors import UnitUnavailableError
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder.core import emit
from corelane.ir.types import Spec
from corelane.passes import PASSES, PIPELINE
from corelane.passes.rewrite import replace
from corelane_testing.generate.coverage import Use
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.programs.checks import FORMATS, FormatCheck, PassCheck, UnitCheck
from corelane_testing.generate.programs.conformance import Conformance
from corelane_testing.generate.programs.generator import KINDS, NAMES, generate
from corelane_testing.generate.rounding import SetAside, Wrong
from corelane_testing.recording.recording import RecordedCall
from tests.generate import faulty_unit
from tests.programs import build
from tests.support import check_with_apple, run_python

pytestmark = pytest.mark.unit_independent


@pytest.mark.slow
def test_every_op_is_generated_and_apples_verifier_accepts_it():
    seen = set()
    for seed in range(len(NAMES)):
        (program := AIProgram((case := generate(seed)).module)).verify()
        check_with_apple(str(program))
        seen |= set(map(type, case.ops))
    assert seen >= {*KINDS.values(), ops.If, ops.While, ops.WriteHandle, ops.Invoke}


def test_a_seed_decides_the_program_and_its_inputs():
    first, second = generate(7), generate(7)
    assert str(AIProgram(first.module)) == str(AIProgram(second.module))
    for name, x in first.call.inputs.items():
        assert x.tobytes() == second.call.inputs[name].tobytes()


@pytest.mark.slow
def test_units_passes_and_formats_conform():
    checks = [UnitCheck(unit) for unit in ("cpu", "gpu", "neural_engine")]
    checks += [PassCheck(PIPELINE), PassCheck(("legalize",)), *map(FormatCheck, FORMATS[:2])]
    report = Conformance(checks).run(range(len(NAMES))).report()
    assert report, report.to_markdown()


@pytest.mark.parametrize("unit", ["interpreter", "cpu", "gpu", "neural_engine"])
def test_a_scalar_can_be_padded(unit):
    def pad(x):
        return emit(ops.Pad, x, [], b.constant(0, x.dtype), mode="constant")

    call = RecordedCall("main", {"x": (x := np.array(3, np.float32))}, {}, {})
    assert Case(build(pad, Spec.of(x)).module, call).run(unit).outputs["out"] == 3


def verdict_on(unit, function, x):
    return UnitCheck(unit).verdict(
        Case(build(function, Spec.of(x)).module, RecordedCall("main", {"x": x}, {}, {}))
    )


def test_gpu_takes_a_reversed_constant_of_one_element():
    def add(x):
        return x + emit(ops.Reverse, b.constant(np.ones((1, 1), np.float32)), [0, 1])

    assert verdict_on("gpu", add, np.ones((1, 1), np.float32)[::-1]) is None


@pytest.mark.parametrize("kind", [ops.ReduceMax, ops.ReduceMin])
@pytest.mark.parametrize("dtype", sorted(dtypes.INTEGER & dtypes.ANY, key=str))
def test_the_extremum_of_no_integers_on_cpu(kind, dtype):
    assert verdict_on("cpu", lambda x: emit(kind, x, [1]), np.zeros((2, 0), dtype)) is None


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_cpu_divides_one_before_it_multiplies(dtype):
    def function(x):
        return emit(ops.Divide, b.constant(np.ones(1, dtype)), x) * x

    x = np.arange(1, 100, dtype=dtype)
    case = Case(build(function, Spec.of(x)).module, RecordedCall("main", {"x": x}, {}, {}))
    np.testing.assert_array_equal(case.run("cpu").outputs["out"], (1 / x).astype(dtype) * x)


@pytest.mark.parametrize("unit", ["cpu", "gpu"])
def test_exp_is_finite_up_to_the_largest_float(unit):
    assert verdict_on(unit, b.exp, np.float32([79, 81, 88.5, 88.7, 88.8, np.inf])) is None


SCALAR_WRITE = """
coreai.graph @main(%s: !coreai.handle<tensor<f32>> {coreai.name = "s"}, %x: tensor<f32>)
    -> (!coreai.token {coreai.name = "s"}) {
  %0 = coreai.create_token : !coreai.token
  %old, %1 = coreai.read_handle %s, %0
      : (<tensor<f32>>, !coreai.token) -> (tensor<f32>, !coreai.token)
  %none = coreai.constant dense<> : tensor<0xsi32>
  %new = coreai.slice_update %old with %x at (%none, %none, %none)
      : (tensor<f32>, tensor<f32>, tensor<0xsi32>, tensor<0xsi32>, tensor<0xsi32>) to tensor<f32>
  %2 = coreai.write_handle %s, %new, %1
      : (<tensor<f32>>, tensor<f32>, !coreai.token) -> !coreai.token
  coreai.output %2 : !coreai.token
}
"""


def test_cpu_updates_a_slice_of_a_scalar_state():
    old, new = np.array(1, np.float32), np.array(3, np.float32)
    call = RecordedCall("main", {"arg1": new}, {}, {}, {"s": old})
    assert Case(AIProgram.parse(SCALAR_WRITE).module, call).run("cpu").final_state["s"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", faulty_unit.FAULTS)
def test_a_planted_kernel_is_found_and_reduced_to_its_op(name, monkeypatch):
    faulty_unit.install(monkeypatch, *faulty_unit.FAULTS[name])
    suite = Conformance([UnitCheck("faulty")], [name, "add"]).run(range(0, 24, 2))
    assert not suite.report()
    for fault in suite.faults.values():
        assert name in [Use.of(op).op for op in fault.reduced.case.ops]
    assert min(len(fault.reduced.case.ops) for fault in suite.faults.values()) == 1


def test_a_planted_pass_is_found(monkeypatch):
    def drop_abs(module):
        for op in module.walk():
            if isinstance(op, ops.Abs):
                replace(op, op.operands)

    monkeypatch.setitem(PASSES, "drop-abs", drop_abs)
    suite = Conformance([PassCheck(("drop-abs",))], ["abs"]).run(range(5))
    assert {fault.summary.partition(" ")[0] for fault in suite.faults.values()} == {"abs"}


def test_another_order_of_summation_is_no_fault(monkeypatch):
    def backwards(x, axes):
        return np.sum(np.flip(x).copy(), axes, x.dtype, keepdims=True)[
            (slice(None, None, -1),) * x.ndim
        ]

    faulty_unit.install(monkeypatch, ops.ReduceSum, backwards)
    assert Conformance([UnitCheck("faulty")], ["reduce_sum", "tan"]).run(range(30)).report()


@pytest.mark.parametrize(("unit", "seed"), [("cpu", 502007191), ("neural_engine", 619001853)])
def test_rounding_may_make_the_exponent_of_a_negative_base_whole(unit, seed):
    """The unit's convolution, or its fused norm, gives a whole number, and so not NaN."""
    assert ops.Pow in map(type, (case := generate(seed)).ops)
    assert not isinstance(UnitCheck(unit).verdict(case), Wrong)


def test_a_more_precise_sum_is_no_fault(monkeypatch):
    def is_one(x):
        return emit(ops.ReduceSum, x, [0]) == 1

    faulty_unit.install(
        monkeypatch, ops.ReduceSum, lambda x, axes: x.sum(axes, "f8", keepdims=True)
    )
    assert isinstance(verdict_on("faulty", is_one, np.float32([1e10, 1, -1e10])), SetAside)


@pytest.mark.parametrize(
    ("values", "is_excused"), [([1e30, 0, 1e30], True), ([1e10, 0, 1e10], False)]
)
def test_a_product_may_overflow_only_if_it_does_in_some_order(values, is_excused, monkeypatch):
    faulty_unit.install(monkeypatch, ops.ReduceProduct, lambda x, axes: np.float32([np.nan]))
    verdict = verdict_on("faulty", lambda x: emit(ops.ReduceProduct, x, [0]), np.float32(values))
    assert isinstance(verdict, SetAside if is_excused else Wrong)


def test_the_command_saves_each_fault_as_a_fixture_that_fails(corelane, monkeypatch, tmp_path):
    faulty_unit.install(monkeypatch, *faulty_unit.FAULTS["tanh"])
    status, out, _ = corelane("conform", "-u", "faulty", "--op", "tanh", "--programs", 4, "--json")
    assert (status, json.loads(out)["passed"]) == (1, False)
    assert corelane("replay", "conformance-faults", "-u", "faulty")[0] == 1
    assert corelane("replay", "conformance-faults", "-u", "interpreter")[0] == 0
    assert corelane("conform", "-u", "faulty", "--op", "sin", "--programs", 4)[0] == 0


def test_a_unit_that_refuses_everything_does_not_pass(corelane, monkeypatch):
    def refuse(*_):
        raise UnitUnavailableError("no ops yet")

    monkeypatch.setattr("corelane.units.neural_engine.unit.NeuralEngineUnit.compile", refuse)
    status, out, _ = corelane("conform", "-u", "neural_engine", "--programs", 2)
    assert (status, "nothing was compared" in out, "no ops yet" in out) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "--unit, --passes or --format"),
        (["-u", "tpu"], 1, "'tpu' does not exist"),
        (["-u", "cpu", "--op", "sine"], 1, "no op 'sine'"),
        (["--format", "onnx"], 1, "not 'onnx'"),
    ],
)
def test_bad_usage(corelane, arguments, status, message):
    result = corelane("conform", *arguments)
    assert (result[0], message in result[2]) == (status, True)


@pytest.mark.slow
def test_it_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from corelane_cli.main import main; main()"
    done = run_python("-c", script, "conform", "--format", "text", "--programs", 2)
    assert done.returncode == 0, done.stderr
