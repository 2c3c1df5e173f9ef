import copy

import pytest
import torch
from torch import nn

from corelane_testing import diff
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent

X = torch.ones(2, 16)


def tables(report):
    assert not report
    return {table.title: [row[1:] for row in table.rows] for table in report.tables if table.rows}


def test_a_program_equals_its_asset_and_a_fixture_itself(tmp_path, spotter):
    program = convert(nn.Linear(16, 16), X)
    assert diff(program, program.save_asset(tmp_path / "m").path)
    assert diff(spotter, spotter)


def test_ops_and_signatures():
    a, b = convert(lambda x: x.sin() + 1, X), convert(lambda x: x.cos() + 1, X, output_names=["y"])
    found = tables(diff(a, b))
    assert found["Signatures"] == [["output 1", "add: float32[2, 16]", "y: float32[2, 16]"]]
    assert found["Op counts"] == [["sin", 1, 0], ["cos", 0, 1]]
    assert [(side, op[:3]) for side, op, _ in found["Structure"]] == [("A", "sin"), ("B", "cos")]


def test_the_same_ops_wired_differently():
    a, b = (
        convert(lambda x: x.sin() - x, X),
        convert(lambda x: x - x.sin(), X, output_names=["sub"]),
    )
    ((_, op, source),) = tables(diff(a, b))["Structure"]
    assert op.startswith("broadcasting_sub")
    assert source.startswith("test_diff.py:")


def test_one_weight_and_an_initial_state():
    other = copy.deepcopy(model := nn.Linear(16, 16))
    other.weight.data[3, 3] += 0.5
    (changed,) = diff(convert(model, X), convert(other, X)).tensors
    assert (changed.name, changed.metrics.max_error) == ("weight weight", pytest.approx(0.5))

    a, b = (convert(module(lambda self, x: self.n.add_(x) * 2, n=X * n), X) for n in (0, 1))
    assert [m.name for m in diff(a, b).tensors] == ["initial state b_n"]
