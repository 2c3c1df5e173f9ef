import copy

import pytest
import torch
from torch import nn

from corelane import AIProgram
from corelane_testing import diff
from corelane_torch import TorchConverter, TorchMetalKernel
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


def test_sizes_that_are_tied_or_assumed():
    def program(*names, forward=lambda x, y: (-x, -y)):
        shapes = [{0: torch.export.Dim.DYNAMIC if not n else torch.export.Dim(n)} for n in names]
        return convert(forward, torch.ones(4), torch.ones(4), dynamic_shapes=shapes)

    assert diff(program("m", "n"), program("n", "m"))
    assert tables(diff(program("m", "n"), program("n", "n"))) == {
        "Signatures": [["axis 0 of input 2", "", "1n+0, with the n of axis 0 of input 1"]]
    }
    guarded = program("", "", forward=lambda x, y: (-x if x.shape[0] != 7 else x, -y))
    ((of, _, formula),) = tables(diff(program("", ""), guarded))["Signatures"]
    assert (of, "7" in formula) == ("assumptions", True)


def test_a_metal_kernels_source():
    kernel = TorchMetalKernel("doubled", ["x"], ["y"], "y[0] = 2 * x[0];", lambda x: 2 * x)
    threads = {"threads_per_grid": (1, 1, 1), "threads_per_thread_group": (1, 1, 1)}
    model = module(lambda x: kernel(x, **threads, result_shapes=[[1]]))
    converter = TorchConverter().register_custom_kernels([kernel])
    text = str(converter.add_exported_program(torch.export.export(model, (X[0, :1],))).to_coreai())
    assert diff(AIProgram.parse(text), AIProgram.parse(text))
    edited = AIProgram.parse(text.replace("2 * x[0]", "3 * x[0]"))
    assert list(tables(diff(AIProgram.parse(text), edited))) == ["Structure"]


def test_one_weight_and_an_initial_state():
    other = copy.deepcopy(model := nn.Linear(16, 16))
    other.weight.data[3, 3] += 0.5
    (changed,) = diff(convert(model, X), convert(other, X)).tensors
    assert (changed.name, changed.metrics.max_error) == ("weight weight", pytest.approx(0.5))

    a, b = (convert(module(lambda self, x: self.n.add_(x) * 2, n=X * n), X) for n in (0, 1))
    assert [m.name for m in diff(a, b).tensors] == ["initial state b_n"]
