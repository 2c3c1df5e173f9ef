"""`corelane reduce` leaves the few ops that show a fault."""

import shlex
import sys

import numpy as np
import pytest
import torch

from corelane import AIModelAsset
from corelane.ir import ops
from corelane.passes import PASSES
from corelane.passes.rewrite import producer, replace
from corelane_testing import OpTest
from corelane_testing.generate.coverage import Use, computing_ops
from tests.generate import faulty_unit

pytestmark = pytest.mark.unit_independent


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(12, 12) for _ in range(3))
        self.register_buffer("total", torch.zeros(12))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).sin().cos() + x
        rounded = (self.total + 0.25).round()
        self.total += 0.25
        return torch.nn.functional.rms_norm(x.tanh(), [12]) * 2 + rounded


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reduce")
    torch.manual_seed(0)
    test = OpTest(Model(), (torch.randn(2, 12),), num_calls=3)
    test.save(folder / "model.aimodel").dump(folder / "fixture")
    return folder


def ops_left(path):
    return [
        Use.of(op).op for op in computing_ops(AIModelAsset.load(path).module.graphs["main"].body)
    ]


@pytest.mark.parametrize(
    ("source", "kind", "kernel", "left"),
    [
        ("model.aimodel", ops.Tanh, np.sin, "tanh"),
        ("model.aimodel", ops.Rsqrt, np.sqrt, "rsqrt"),  # Inside a composite.
        ("model.aimodel", ops.Cos, lambda x: x[99], "cos"),  # An error, and not a mismatch.
        ("fixture", *faulty_unit.FAULTS["round"], "round"),  # Only from the second call's state.
    ],
)
def test_a_units_fault_is_reduced_to_its_op(
    corelane, monkeypatch, saved, source, kind, kernel, left
):
    faulty_unit.install(monkeypatch, kind, kernel)
    status, out, _ = corelane("reduce", saved / source, "--unit", "faulty", "-o", "small")
    assert (status, ops_left("small/main.AICode.bc")) == (0, [left])
    assert f"coreai.{left}" in out
    assert corelane("replay", "small", "--unit", "faulty")[0] == 1
    assert corelane("replay", "small", "--unit", "interpreter")[0] == 0


def test_a_fault_that_needs_two_ops_keeps_both(corelane, monkeypatch, saved):
    def skip_sine(module):
        for op in module.walk():
            if isinstance(op, ops.Cos) and (sine := producer(op.operands[0], ops.Sin)):
                replace(op, sine.operands)

    monkeypatch.setitem(PASSES, "skip-sine", skip_sine)
    assert corelane("reduce", saved / "model.aimodel", "-p", "skip-sine", "-o", "small")[0] == 0
    assert ops_left("small/main.AICode.bc") == ["sin", "cos"]


@pytest.mark.slow
def test_a_command_decides_by_its_status_and_output(corelane, saved, tmp_path):
    """The script fails in one way for `tanh`, and in another for `sin`."""
    script = """
import pathlib, sys
text = b"".join(path.read_bytes() for path in pathlib.Path(sys.argv[1]).iterdir())
assert pathlib.Path(sys.argv[2]).is_file()
sys.exit("boom" if b"coreai.tanh" in text else "other" if b"coreai.sin" in text else 0)
"""
    (tmp_path / "my check.py").write_text(script)
    command = shlex.join([sys.executable, "-S", "my check.py", "{asset}", "{inputs}"])
    arguments = "reduce", saved / "model.aimodel", "--command", command, "-o", "small"
    assert "does not print" in corelane(*arguments, "--match", "crash")[2]
    assert corelane(*arguments, "--match", "bo+m")[0] == 0
    assert ops_left("small/model.aimodel") == ["tanh"]
    assert corelane("run", "small/model.aimodel", "--inputs", "small/inputs.npz")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "give one of"),
        (["-u", "cpu", "-p", "cse"], 2, "give one of"),
        (["-u", "cpu", "--match", "x"], 2, "needs --command"),
        (["-u", "interpreter"], 1, "nothing to reduce"),
        (["-p", "csee"], 1, "no pass 'csee'"),
        (["--command", "'"], 1, "cannot read the command"),
        (["--command", "./missing"], 1, "./missing"),
        (["-u", "cpu", "--inputs", "wrong.npz"], 1, "must have shape"),
        (["-u", "cpu", "-o", "."], 1, "exists"),
    ],
)
def test_bad_usage_writes_nothing(corelane, saved, tmp_path, arguments, status, message):
    np.savez(tmp_path / "wrong.npz", x=np.ones(3, np.float32))
    result = corelane("reduce", saved / "model.aimodel", "-o", "small", *arguments)
    assert (result[0], message in result[2]) == (status, True), result
    assert not (tmp_path / "small").exists()
