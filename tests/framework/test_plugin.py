"""The plugin, in a project that has no conftest."""

import json
import shutil

import numpy as np
import pytest

from corelane_testing.recording.fixture_paths import find_fixtures

pytestmark = pytest.mark.unit_independent

HEADER = """
import pytest, torch
from corelane_testing import validate_numerical_output, validate_numerical_output_sync

class Sum(torch.nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.register_buffer("total", torch.ones(2, dtype=dtype))

    def forward(self, x):
        return self.total.add_(x) * 2

def check(dtype=torch.float32, **options):
    validate_numerical_output_sync(model=Sum(dtype), x=torch.ones(2, dtype=dtype), **options)
"""


def write(project, body, name="tests/test_it"):
    project.makepyfile(**{name: HEADER + body})


def dumped(project):
    root = project.path / "op_tests"
    return [path.relative_to(root).as_posix() for path in find_fixtures(root)]


def test_the_op_test_fixture_gets_the_units_flags_dumps_and_reports(project):
    write(
        project,
        """
def test_staged(op_test, compute_unit_kind):
    case = op_test(Sum(), (torch.ones(2),)).check_ir("CHECK: broadcasting_add")
    assert case.run().unit == compute_unit_kind
    case.assert_matches_eager()

def test_forgot(op_test): op_test(Sum(), (torch.ones(2),)).assert_matches_eager_async()
""",
    )
    units = "--compute-unit-kind", "cpu,neural_engine"
    result = project.runpytest(*units, "--dump-optests", "--optest-report=page.html")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*never awaited*"])
    assert dumped(project) == ["test_it/test_staged"]
    assert "test_staged on neural_engine: state b_total" in (project.path / "page.html").read_text()
    project.runpytest(*units, "--require-hardware", "-kstaged", "tests").assert_outcomes(
        passed=1, failed=1
    )
    project.runpytest("op_tests", *units, "--require-hardware").assert_outcomes(passed=1, failed=1)


def test_a_staged_test_does_not_keep_the_unit_of_an_earlier_test(project):
    write(
        project,
        """
from corelane_testing import OpTest

@pytest.fixture(scope="module")
def shared(): return OpTest(Sum(), (torch.ones(2),))

def test_it(shared): shared.assert_matches_eager()
""",
    )
    result = project.runpytest("--compute-unit-kind", "interpreter,cpu")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*create it in the test that runs it*"])


def test_a_program_that_the_test_changed_is_not_blamed_on_its_conversion(project):
    write(
        project,
        """
def test_it(op_test):
    from corelane.compression import quantize
    case = op_test(torch.nn.Linear(64, 64), (torch.ones(1, 64),))
    quantize(case.program, "int4")
    case.assert_matches_eager()
""",
    )
    project.runpytest().stdout.fnmatch_lines(["*the fault is in the asset*"])


def test_units_header_and_markers(project):
    write(
        project,
        """
def test_each(compute_unit_kind, monkeypatch):
    from corelane.runtime import model
    loaded, load = [], model.load_unit
    monkeypatch.setattr(model, "load_unit", lambda kind: loaded.append(kind) or load(kind))
    check()
    assert loaded == [compute_unit_kind]

@pytest.mark.ir
def test_once(): pass

@pytest.mark.control_flow
@pytest.mark.skip_on_unit("cpu", reason="too slow")
def test_skipped(): pass

@pytest.mark.xfail_on_unit("cpu", reason="known", raises=AssertionError)
def test_known(compute_unit_kind): assert compute_unit_kind != "cpu"

@pytest.mark.xfail_on_unit("cpu", reason="stale")
def test_mended(): pass
""",
    )
    result = project.runpytest("--compute-unit-kind", "interpreter,cpu", "--strict-markers", "-rsf")
    result.assert_outcomes(passed=6, skipped=1, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["corelane: cpu (ONNX Runtime *)", "*on cpu: too slow"])
    result.stdout.fnmatch_lines(["FAILED *test_mended?cpu?*"])
    project.runpytest().assert_outcomes(passed=5)


@pytest.mark.parametrize(
    ("marker", "option", "message"),
    [
        ("ir", "tpu", "*'tpu' does not exist*"),
        ("skip_on_unit('cpu')", "cpu", "*with a reason*"),
        ("xfail_on_unit('cpus', reason='x')", "cpu", "*units among*"),
    ],
)
def test_usage_errors(project, marker, option, message):
    write(project, f"@pytest.mark.{marker}\ndef test_it(): pass")
    result = project.runpytest("--compute-unit-kind", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_async_plugins_and_a_forgotten_await(project):
    write(
        project,
        """
@pytest.mark.asyncio
async def test_asyncio(): await validate_numerical_output(model=Sum(), x=torch.ones(2))

@pytest.mark.anyio
async def test_anyio(): await validate_numerical_output(model=Sum(), x=torch.ones(2))

def test_forgot(): validate_numerical_output(model=Sum(), x=torch.ones(2))
""",
    )
    result = project.runpytest("--compute-unit-kind", "cpu", "--dump-optests")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*never awaited*"])
    names = ["test_anyio-params-asyncio", "test_anyio-params-trio", "test_asyncio"]
    assert dumped(project) == [f"test_it/{name}" for name in names]


def test_a_fixtures_place_and_content(project):
    write(
        project,
        """
class TestSum:
    @pytest.mark.parametrize("n", [2])
    def test_it(self, n):
        check(torch.bfloat16, num_calls=n, output_names=["y"], state_names=["total"], rtol=0.25)
""",
        name="tests/nested/test_sum",
    )
    project.runpytest("--dump-optests", "--compute-unit-kind", "cpu,interpreter").assert_outcomes(
        passed=2
    )
    assert dumped(project) == ["nested/test_sum/TestSum_test_it-params-2"]
    (folder,) = find_fixtures(project.path)
    assert {file.name for file in folder.iterdir()} == {
        "main.AICode.bc",
        "manifest.json",
        "test_data.npz",
    }
    data = {key: values[0] for key, values in np.load(folder / "test_data.npz").items()}
    first = {"x": 1, "y": 4, "initial_state_total": 1, "final_state_total": 2}
    assert data == first | {"call2/x": 1, "call2/y": 6, "call2/final_state_total": 3}
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["tolerance"] == {"atol": None, "rtol": 0.25}
    assert manifest["calls"][0]["inputs"]["x"]["dtype"] == "bfloat16"
    project.runpytest("op_tests", "--compute-unit-kind", "interpreter,cpu").assert_outcomes(
        passed=2
    )


AWKWARD = """
IDS = ["a/b", "a_b", "../../../up", "..", "x" * 300, "x" * 301, "Case", "case", "0", "0~2"]

@pytest.mark.parametrize("name", IDS)
def test_id(name):
    validate_numerical_output_sync(model=torch.nn.ReLU(), input=torch.ones(IDS.index(name) + 1))

def test_twice():
    check()
    check(input_names=["file"], output_names=["file"])
"""


def test_awkward_ids_on_parallel_workers_give_separate_whole_fixtures(project):
    write(project, AWKWARD)
    options = "--dump-optests", "--optest-report=page.html", "-n2"
    project.runpytest_subprocess(*options).assert_outcomes(passed=11)
    assert "0 of 11 failed" in (project.path / "page.html").read_text()
    names = dumped(project)
    assert len({name.lower() for name in names}) == len(find_fixtures(project.path)) == 12
    assert all(name.count("/") == 1 and len(name) < 160 for name in names)
    project.runpytest("op_tests").assert_outcomes(passed=12)
    project.runpytest("--dump-optests", "tests/test_it.py::test_id[Case]").assert_outcomes(passed=1)
    assert dumped(project) == names


def test_a_failing_test_leaves_no_fixture_and_removes_only_its_own(project):
    body = "def test_a():\n    check()\n    check()\n    assert {}\n\ndef test_a_too(): check()"
    write(project, body.format(True))
    project.runpytest("--dump-optests").assert_outcomes(passed=2)
    assert dumped(project) == ["test_it/test_a", "test_it/test_a_too", "test_it/test_a~2"]
    write(project, body.format("not True"))
    project.runpytest("--dump-optests", "tests/test_it.py::test_a").assert_outcomes(failed=1)
    assert dumped(project) == ["test_it/test_a_too"]


def test_replay_fails_on_a_damaged_fixture_and_when_there_is_none(project):
    write(project, "def test_a(): check()")
    project.runpytest("--dump-optests")
    (folder,) = find_fixtures(project.path)
    (folder / "main.AICode.bc").unlink()
    result = project.runpytest("op_tests")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*has no main.AICode.bc"])
    shutil.rmtree(folder)
    assert project.runpytest("op_tests").ret == pytest.ExitCode.NO_TESTS_COLLECTED


GRAPH = """
coreai.graph @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = coreai.sin %x : tensor<f32> -> tensor<f32>
  coreai.output %x : tensor<f32>
}
"""


def test_mlir_files(project):
    run = "// RUN: corelane opt %s -p dead-code | filecheck %s"
    run_raw = "// RUN: opt %s | FileCheck %s --check-prefix=RAW"
    run_refused = "// RUN: not corelane opt %s | filecheck %s"
    project.makefile(
        ".mlir",
        good=f"{run}\n{run_raw}\n// CHECK-NOT: sin\n// RAW: sin{GRAPH}",
        refused=f"{run_refused}\n// CHECK: not registered{GRAPH.replace('sin', 'x')}",
        wrong=f"{run}\n// CHECK: coreai.sin{GRAPH}",
        both=f"{run_raw} --check-prefix=OTHER\n// RAW: cos\n// OTHER: sin{GRAPH}",
        slip=f"{run.replace('RUN:', 'run')}\n// Run corelane opt to see.\n// CHECK: @main{GRAPH}",
        unchecked=f"// RUN: corelane opt %s; touch ran{GRAPH}",
        foreign="// RUN: mlir-opt %s | FileCheck %s",
    )
    result = project.runpytest()
    result.assert_outcomes(passed=4, failed=3)
    result.stdout.fnmatch_lines(["*// RAW: cos", "*bad RUN line*", "*// CHECK: coreai.sin"])
    assert not (project.path / "ran").exists()


def test_an_unrelated_run_imports_nothing_heavy(pytester):
    pytester.makepyfile("""
        import sys
        def test_it(): assert not {"torch", "numpy", "xdsl", "corelane"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_flags_that_refuse_an_emulation_or_a_fallback(project):
    write(
        project,
        """
def test_plain(): validate_numerical_output_sync(model=torch.nn.ReLU(), input=torch.ones(2))

def test_metal():
    from corelane_torch import TorchMetalKernel
    kernel = TorchMetalKernel("twice", ["x"], ["y"], "y[0] = 2 * x[0];", lambda x: 2 * x)
    class Model(torch.nn.Module):
        def forward(self, x):
            one = (1, 1, 1)
            return kernel(x, threads_per_grid=one, threads_per_thread_group=one,
                          result_shapes=[[1]])
    validate_numerical_output_sync(model=Model(), x=torch.ones(1), custom_kernels=[kernel])
""",
    )
    units = "--compute-unit-kind", "cpu,neural_engine"
    result = project.runpytest(*units)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["corelane: neural_engine (*emulation*)"])
    project.runpytest(*units, "--no-fallback").assert_outcomes(passed=3, failed=1)
    project.runpytest(*units, "--require-hardware").assert_outcomes(passed=2, failed=2)


def test_apples_format_and_units(project):
    write(
        project,
        """
def test_a(): check(num_calls=2)

@pytest.mark.skip_on_unit("apple", "apple:gpu", reason="not today")
def test_b(): pass
""",
    )
    options = "--dump-optests", "--optest-format", "apple", "--compute-unit-kind", "apple"
    project.runpytest(*options).assert_outcomes(passed=1, skipped=1)
    (folder,) = find_fixtures(project.path)
    assert (folder / "main.AICode.bc").read_bytes().startswith(b"ML\xefR")
    assert np.load(folder / "test_data.npz")["initial_state_b_total"].tolist() == [1, 1]
    project.runpytest("op_tests", "--compute-unit-kind", "all").assert_outcomes(passed=4)


WRONG = """
from corelane_torch import TorchConverter

def test_right(): check(num_calls=3)

@pytest.mark.parametrize("name", ["<i>"])
def test_wrong(name):
    converter = TorchConverter()
    converter.register_torch_lowering("aten::mul.Tensor", allow_override=True)(lambda x, y: x + 3)
    check(converter=converter)
"""


def test_a_failure_is_located_and_reported(project, monkeypatch):
    write(project, WRONG)
    finding = ["*first wrong op is aten.mul.Tensor at test_it.py:10*", "The lowering is at fault*"]
    result = project.runpytest("--optest-report", "out/page.html")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(finding)
    page = (project.path / "out/page.html").read_text()
    for part in ("1 of 2 failed", "test_wrong[&lt;i&gt;]", "lowering is at fault", "<polyline"):
        assert part in page

    monkeypatch.setattr("corelane_testing.plugin.hooks._MAX_OPS", 3)
    project.runpytest("-k", "wrong").stdout.fnmatch_lines(["*run pytest with --locate*"])
    project.runpytest("-k", "wrong", "--locate").stdout.fnmatch_lines(finding)


@pytest.mark.parametrize("option", ["--optests-dir=here", "--optest-format=apple"])
def test_options_of_a_dump_need_one(project, option):
    write(project, "def test_sum(): check()")
    project.runpytest(option).stderr.fnmatch_lines(["*needs --dump-optests"])


@pytest.mark.parametrize("marker", ["skip_on_unit", "xfail_on_unit"])
def test_a_marker_for_one_unit_leaves_the_others_to_fail(project, marker):
    body = f"""
@pytest.mark.unit_independent
@pytest.mark.{marker}("cpu", reason="known")
def test_sum(): assert False
"""
    write(project, body)
    outcomes = project.runpytest("--compute-unit-kind=interpreter,cpu").parseoutcomes()
    assert (outcomes["failed"], sum(outcomes.values())) == (1, 2)
