import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pytest
import torch

from corelane_testing.recording.fixture_paths import find_fixtures
from corelane_testing.recording.fixtures import load_fixture, save_fixture
from examples.running_average import build
from tests.support import ROOT, convert, run_python

pytestmark = pytest.mark.unit_independent

SOURCE = f"{ROOT}/examples/running_average.py:build"


@pytest.mark.parametrize("unit", ["interpreter", "cpu"])
def test_convert_a_pt2_then_run_it_twice_on_one_state(corelane, unit):
    model, inputs = build()
    torch.export.save(torch.export.export(model, (), inputs), "model.pt2")
    np.savez("in.npz", x=inputs["x"].double())
    assert corelane("convert", "model.pt2", "-o", "my model/")[::2] == (0, "")
    for state in ([], ["--state", "s.npz"]):
        arguments = "--unit", unit, "--inputs", "in.npz", "-o", "out.npz", "--save-state", "s.npz"
        status, out, err = corelane("run", "my model", *arguments, *state)
        assert (status, err) == (0, "")
        assert f"on {unit} (" in out
        np.testing.assert_allclose(np.load("out.npz")["sub"], model(**inputs).detach(), atol=1e-5)
    assert np.load("s.npz")["b_frames"] == 2


HELP = """
import sys
from typer.main import get_command
from corelane_cli.main import app
helps = [[name, "--help"] for name in get_command(app).commands]
for arguments in ["--version"], ["--help"], *helps:
    assert app(arguments, standalone_mode=False) == 0
assert not {"torch", "xdsl", "numpy"} & set(sys.modules)
"""


def test_help_and_version_import_nothing_heavy():
    done = run_python("-c", HELP)
    assert done.returncode == 0, done.stderr
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert done.stdout.startswith(f"corelane {version}\n")
    for file in (ROOT / "tools/corelane_cli/commands").glob("[!_]*.py"):
        assert f" {file.stem.replace('_', '-')} [OPTIONS]" in done.stdout


def test_inspect(corelane):
    corelane("convert", SOURCE, "-o", "m")
    assert "b_average float32 [16]" in " ".join(corelane("inspect", "m")[1].split())
    assert corelane("inspect", "m", "--ir")[1].startswith("module {")
    summary = json.loads(corelane("inspect", "m", "--json")[1])
    assert summary["functions"]["main"]["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [4, 8]}
    ]
    assert summary["functions"]["main"]["ops"]["layer_norm"] == 1


def test_check(corelane):
    status, out, err = corelane(
        "check", SOURCE, "--unit", "interpreter", "--unit", "cpu", "--calls", 2
    )
    assert (status, err, out.count(" ok")) == (0, "", 2 * 2 * 3)
    status, out, err = corelane("check", SOURCE, "--unit", "cpu", "--atol", 0, "--rtol", 0)
    assert (status, "FAIL" in out) == (1, True)
    assert "on cpu, call 1 (main): output 'sub' differs" in err


def test_units_and_opt(corelane, tmp_path):
    assert "ONNX Runtime" in corelane("units")[1]
    text = (ROOT / "tests/passes/cse.mlir").read_text()
    (tmp_path / "in.mlir").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert corelane("opt", "in.mlir")[1].count("coreai.sin") == 2
    for passes in (["-p", "cse,dead-code"], ["-p", "cse", "-p", "dead-code"]):
        assert corelane("opt", "in.mlir", *passes)[1].count("coreai.sin") == 1


@pytest.mark.parametrize(
    "command", ["run m --inputs in.npz -o", "diff m m --html", "profile m --trace"]
)
def test_an_output_does_not_replace_a_pipe(corelane, tmp_path, command):
    convert(lambda x: -x, torch.ones(1)).save_asset("m")
    np.savez("in.npz", x=np.ones(1, "f"))
    os.mkfifo("pipe")
    status, _, err = corelane(*command.split(), "pipe")
    assert (status, err) == (1, "error: cannot write pipe: it is not a regular file\n")
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_of_calls_imports_its_neighbours(corelane, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/two_frames.py").write_text("import torch\nFRAMES = torch.ones(2, 4, 8)")
    (tmp_path / "data/calls.py").write_text(
        "from two_frames import FRAMES\ndef stream(): return [{'x': x} for x in FRAMES]"
    )
    assert "2 calls" in corelane("record", SOURCE, "--calls", "data/calls.py:stream", "-o", "f")[1]


def test_replay_fails_on_a_mismatch(corelane, tmp_path):
    asset, recording = load_fixture(find_fixtures(ROOT / "op_tests")[0])
    call = recording.calls[0]
    wrong = replace(call, outputs={name: np.ones_like(y) * 77 for name, y in call.outputs.items()})
    save_fixture(asset.program, recording, tmp_path / "good")
    save_fixture(asset.program, replace(recording, calls=[wrong]), tmp_path / "[bold]bad")
    status, out, err = corelane("replay", ".")
    assert (status, out.splitlines()[-1]) == (1, "1 passed, 1 failed")
    assert "[bold]bad" in out
    assert "differs" in err


MODELS = """
import torch
def exits(): raise SystemExit(0)
def raises(): raise OSError("no such checkpoint")
def number(): return 3
def misfit(): return torch.nn.Linear(2, 2), torch.ones(3)
def bad_loss(y): raise ValueError("no labels")
def overflow():
    class Big(torch.nn.Module):
        def forward(self, x): return x * 2**30 * 8
    return Big(), torch.tensor([1])
class Counts(torch.nn.Module):
    def forward(self, x): return torch.poisson(x)
def random(): return Counts(), torch.ones(3)
"""


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert absent.pt2 -o out", "there is no file absent.pt2"),
        ("convert in.npz -o out", "in.npz is not a program saved by torch.export.save"),
        ("convert models.py -o out", "name the function"),
        ("convert models.py:absent -o out", "has no function 'absent'"),
        ("convert models.py:raises -o out", "OSError: no such checkpoint"),
        ("check models.py:exits", "models.py:exits failed: it called sys.exit(0)"),
        ("convert models.py:number -o out", "must return a module and its example inputs"),
        ("convert models.py:misfit -o out", "torch.export failed on models.py:misfit"),
        ("check models.py:random", "aten.poisson.default"),
        (f"convert {SOURCE} -o .", "left alone"),
        ("run m", "missing input 'x'"),
        ("run m --inputs in.npz -o out", "input 'x' must have shape [4, 8], got [3]"),
        ("run m --inputs models.py", "models.py is not an npz file"),
        ("run m --unit tpu", "'tpu' does not exist"),
        ("run m --function decode", "no function 'decode'"),
        ("inspect absent", "cannot read the asset absent"),
        ("opt models.py", "error: models.py:2"),
        ("check models.py:overflow -u cpu", "on the unit cpu, in call 1"),
        (f"precision-gate {SOURCE} --loss models.py:bad_loss", "ValueError: no labels"),
        pytest.param(f"replay {'x' * 300}", "x" * 300, id="a long name"),
        ("replay m", "no fixtures in m"),
        ("probe m", "m is a corelane.asset"),
        ("locate m --calls 0", "--calls takes a count"),
        ("record models.py:misfit -o out --expect x", "--expect takes"),
        ("matrix models.py", "models.py: Expected"),
    ],
)
def test_an_error_is_one_message(corelane, tmp_path, command, message):
    corelane("convert", SOURCE, "-o", "m")
    (tmp_path / "models.py").write_text(MODELS)
    np.savez("in.npz", x=np.ones(3, "f"))
    status, out, err = corelane(*command.split())
    assert (status, out) == (1, "")
    assert err.startswith("error: ")
    assert message in err
    assert "Traceback" not in err
    assert not (tmp_path / "out").exists()


def test_replay_imports_no_torch_and_is_silent_but_for_its_result():
    done = run_python(
        "-X", "importtime", "-m", "corelane_cli", "replay", ROOT / "op_tests", "-u", "all"
    )
    assert done.returncode == 0, done.stdout
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported
    assert "\x1b" not in done.stdout


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "corelane_cli", "replay", ROOT / "op_tests"]
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "LANG": "C.UTF-8"}
    ):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                screen += chunk
    assert "━" in screen.decode()


SPOTTER = f"{ROOT}/examples/keyword_spotter.py"


def test_diagnoses_give_json_a_page_and_an_exit_status(corelane, tmp_path):
    def report(*arguments):
        status, out, _ = corelane(*arguments, "--json", "--html", "page.html")
        data = json.loads(out)
        assert status == (not data["passed"])
        assert data["title"] in (tmp_path / "page.html").read_text()
        return data

    calls = "--calls", f"{SPOTTER}:stream", "--expect", "3,16"
    assert report("record", f"{SPOTTER}:build", *calls, "-o", "run")["facts"]["checked"] == 2
    assert report("replay", "run")["passed"]
    assert not report("replay", "run", "-u", "cpu,neural_engine", "--max-error", 1e-5)["passed"]
    assert report("probe", "run")["passed"]
    assert not report("precision-gate", f"{SPOTTER}:build", "--mean-error", 0)["passed"]
    strict = "-u", "neural_engine", "--rtol", 1e-5, "--atol", 0
    assert report("locate", "run", *strict, "-o", "op")["facts"]["module"] == "listen.0"
    assert not report("diff", "run", "op")["passed"]
    assert "listen" in corelane("locate", f"{SPOTTER}:build", "--tensor", "listen")[1]


SLOW_KERNEL = """
import sys, time
from corelane.compiler.plan import Plan
from corelane_cli.main import main
Plan.__call__ = lambda *_: print("running", flush=True) or time.sleep(600)
main()
"""


def test_ctrl_c_does_not_wait_for_a_kernel():
    command = [sys.executable, "-c", SLOW_KERNEL, "replay", ROOT / "op_tests"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
