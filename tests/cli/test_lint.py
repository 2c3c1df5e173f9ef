"""`corelane lint` in CI, on a model whose entry point is a method."""

import json

import numpy as np
import pytest

from corelane.ir.location import Location
from corelane.lint import Finding, Severity
from corelane_cli.github_annotations import annotation

pytestmark = pytest.mark.unit_independent

SOURCE = """\
import torch

class Model(torch.nn.Module):
    def encode(self, x, *, gain=300):
        angles = (x / 1000).asin()
        return (x * gain) ** 2 + angles

def build():
    return Model().encode, {"x": torch.ones(4)}
"""


@pytest.fixture
def lint(corelane, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_text(SOURCE)
    np.savez(tmp_path / "in.npz", x=np.ones(4, np.float32))
    assert corelane("convert", "src/model.py:build", "-o", "m")[0] == 0
    return lambda *options: corelane("lint", "m", *options)


def test_json_names_the_lines_of_the_method(lint):
    status, printed, _ = lint("--inputs", "in.npz", "--json")
    report = json.loads(printed)
    findings = report["functions"]["main"]["findings"]
    assert (status, report["passed"], report["was_run"]) == (1, False, True)
    assert [(x["kind"], x["severity"], x["location"]["line"]) for x in findings] == [
        ("op", "warning", 5),
        ("overflow", "error", 6),
    ]
    assert all(x["advice"] and x["location"]["file"] == "model.py" for x in findings)


def test_it_fails_at_the_chosen_severity(lint):
    levels = "note", "Warning", "error", "never"
    assert [lint("--fail-on", level)[0] for level in levels] == [1, 1, 0, 0]
    assert [lint("--inputs", "in.npz", "--fail-on", level)[0] for level in levels] == [1, 1, 1, 0]
    assert lint()[0] == 0
    assert lint("--fail-on", "fatal")[0] == 2


def test_github_is_given_the_path_in_the_repository(lint):
    lines = lint("--inputs", "in.npz", "--github")[1].splitlines()
    assert [line.split("::")[1] for line in lines] == [
        "warning title=op in main,file=src/model.py,line=5",
        "error title=overflow in main,file=src/model.py,line=6",
    ]


def test_a_name_in_an_asset_cannot_start_another_workflow_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finding = Finding("op", Severity.NOTE, "100%\n::error::x", Location("gone.py", 1), "p", "a")
    expected = "::notice title=op in a%2Cb%3A%3A::100%25%0A::error::x at gone.py:1: p. a."
    assert annotation("a,b::", finding) == expected
