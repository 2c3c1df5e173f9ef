import json

import pytest
import torch
from typer.testing import CliRunner

from corelane.errors import InputError
from corelane.profile import profile
from corelane_cli.main import app
from tests.support import convert

MODEL = torch.nn.Sequential(
    torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()),
    torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()),
    torch.nn.LayerNorm(8),
)
X = torch.ones(2, 8)


def test_each_op_is_timed_once_a_call_under_its_module(compute_unit_kind):
    found = profile(convert(MODEL, X), {"input": X}, unit=compute_unit_kind, calls=3)
    counts = {cost.name.split()[0]: cost.count for cost in found.by_op()}
    assert counts["tanh"] == 2
    assert {cost.name for cost in found.by_module()} >= {"*.*", "*"}
    assert sum(cost.count for cost in found.by_module(1)) == sum(c.count for c in found.by_op())
    events = [e for e in found.chrome_trace()["traceEvents"] if e["name"].startswith("tanh")]
    assert [event["args"]["module"] for event in events] == ["0.1", "1.1"] * 3
    assert sorted(event["ts"] for event in events) == [event["ts"] for event in events]


@pytest.mark.unit_independent
def test_an_op_that_the_unit_rewrote_keeps_its_name():
    def forward(q, k, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, k, mask)

    inputs = {"q": torch.ones(1, 1, 1, 4), "k": torch.ones(1, 1, 64, 4), "mask": torch.ones(1, 64)}
    found = profile(convert(forward, *inputs.values()), inputs, calls=1)
    assert "scaled_dot_product_attention (Attention)" in [cost.name for cost in found.by_op()]


@pytest.mark.unit_independent
def test_the_command_prints_tables_and_writes_a_trace(tmp_path):
    asset, trace = convert(MODEL, X).save_asset(tmp_path / "m").path, tmp_path / "trace.json"
    done = CliRunner().invoke(app, ["profile", str(asset), "--top", "2", "--trace", str(trace)])
    assert done.exit_code == 0, done.exception
    assert all(text in done.output for text in ("main on cpu", "share", "more", "module"))
    assert "layer_norm (LayerNormalization)" in {
        e["name"] for e in json.loads(trace.read_text())["traceEvents"]
    }


@pytest.mark.unit_independent
def test_a_dynamic_input_must_be_given(tmp_path):
    program = convert(MODEL, X, dynamic_shapes=({0: torch.export.Dim("n")},))
    done = CliRunner().invoke(app, ["profile", str(program.save_asset(tmp_path / "m").path)])
    assert isinstance(done.exception, InputError)
    assert "'input' has a dynamic size: give --inputs" in str(done.exception)


@pytest.mark.unit_independent
async def test_it_works_within_an_event_loop():
    assert profile(convert(MODEL, X), {"input": X}, calls=1).by_op()
