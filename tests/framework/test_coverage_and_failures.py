"""`--op-coverage`, `--op-coverage-of` and `--dump-failures`."""

import pytest
import torch

from corelane_testing import replay
from corelane_testing.recording.fixture_paths import find_fixtures
from tests.support import convert

pytestmark = pytest.mark.unit_independent

TESTS = """
import pytest, torch
from corelane.ir import builder as b
from corelane_testing import OpTest, explore
from corelane_torch import TorchConverter

def test_sine():
    OpTest(torch.sin, (torch.ones(2),), unit="interpreter").assert_matches_eager()

def test_fallback():
    OpTest(lambda x: x.cumprod(0), (torch.ones(2),), unit="cpu").assert_matches_eager()

def test_failing():
    converter = TorchConverter()
    converter.register_torch_lowering("aten::cos.default", allow_override=True)(b.tan)
    OpTest(torch.cos, (torch.ones(2),), converter=converter).assert_matches_eager()
"""


def test_coverage_counts_what_passing_tests_ran_on_each_unit(project):
    project.makepyfile(test_it=TESTS)
    program = convert(lambda x: (x.sin(), x.half().sin(), x.tan()), torch.ones(2))
    program.save_asset(project.path / "m.aimodel")
    result = project.runpytest("--op-coverage", "--op-coverage-of", "m.aimodel")
    result.stdout.re_match_lines(
        [
            r"op +interpreter +cpu$",
            r"scan<product> +- +float32\*$",
            r"sin +float32 +-$",
            r"aten.sin.default +yes +-$",
            r"sin +float16 +1 +interpreter,cpu ",
            r"sin +float32 +1 +cpu ",
            r"tan +float32 +1 +interpreter,cpu ",
            r"The tests cover 0 of its 4 pairs",
        ]
    )
    result.stdout.no_re_match_line(r"aten.cos.default +yes")
    result = project.runpytest("--op-coverage-of", "m.aimodel", "-k", "sine")
    result.stdout.fnmatch_lines(["The tests cover 1 of its 4 pairs*"])


def test_a_missing_asset_is_a_usage_error(project):
    assert project.runpytest("--op-coverage-of", "missing").ret == pytest.ExitCode.USAGE_ERROR


def test_a_failing_test_leaves_a_fixture_that_fails_the_same_way(project):
    explored = """
def test_explored():
    converter = TorchConverter()
    converter.register_torch_lowering("aten::abs.default", allow_override=True)(b.relu)
    explore(torch.abs, (torch.ones(3),), converter=converter, seconds=None)

@pytest.mark.xfail
def test_expected():
    test_failing()
"""
    project.makepyfile(test_it=TESTS + explored)
    result = project.runpytest("--dump-failures", "failures")
    result.stdout.fnmatch_lines(["corelane replay *test_failing-on-interpreter --unit interpreter"])
    fixtures = find_fixtures(project.path / "failures")
    assert [x.name for x in fixtures] == [
        f"test_{x}-on-interpreter" for x in ("explored", "failing")
    ]
    assert not any(replay(fixture, "interpreter") for fixture in fixtures)
    assert "1 of 1 elements" in replay(fixtures[0], "interpreter").summary
