"""`corelane fit`, and `--recipe`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from corelane_testing import record
from tests.budget.support import Classifier, correlated_inputs, optimized
from tests.support import run_python

pytestmark = pytest.mark.unit_independent

CALLS = correlated_inputs(10)
SCRIPT = """
import torch
from tests.budget.support import Classifier, correlated_inputs

def build():
    torch.manual_seed(0)
    return Classifier(), correlated_inputs(1)[0]

def calls():
    yield from correlated_inputs(10)

def closeness(outputs, original, inputs):
    return -max(abs(outputs[name] - original[name]).max() for name in outputs)
"""


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Classifier()


@pytest.fixture
def fit(corelane, model):
    optimized(model, CALLS[0]).save_asset("model.aimodel")
    Path("calls").mkdir()
    for number, x in enumerate(CALLS):
        np.savez(f"calls/{number}.npz", x=x)
    return lambda options: corelane("fit", "model.aimodel", "--calls", "calls", *options.split())


def files_of(asset):
    """Apple's metadata.json holds the time of the save."""
    return {x.name: x.read_bytes() for x in Path(asset).iterdir() if x.name != "metadata.json"}


@pytest.mark.parametrize("format", ["portable", "apple"])
def test_the_recipe_gives_the_same_bytes_with_no_search(fit, corelane, format):
    status, out, err = fit(f"-o small.aimodel --min-psnr 40 --html fit.html --format {format}")
    assert (status, err) == (0, "")
    assert "wrote small.aimodel" in out
    assert "an fp16 emulation" in out
    assert all(text in Path("fit.html").read_text() for text in ("<svg", "fragile.weight"))

    Path("moved").mkdir()
    for name in ("small.recipe.toml", "small.recipe.npz"):
        Path(name).rename(f"moved/{name}")
    again = "--recipe", "moved/small.recipe.toml", "-o", "again.aimodel", "--format", format
    status, out, _ = corelane("compress", "model.aimodel", *again)
    assert (status, "has the recipe's digest" in out) == (0, True)
    assert files_of("again.aimodel") == files_of("small.aimodel")

    with Path("moved/small.recipe.toml").open("a") as file:
        file.write('[[weights]]\nscheme = "none"\nnames = ["head"]\n')
    status, out, _ = corelane("compress", "model.aimodel", *again, "--inputs", "calls/0.npz")
    assert (status, "does not have the recipe's digest" in out, " dB" in out) == (0, True, True)


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it names x86 kernels")
def test_the_bytes_are_the_same_with_the_kernels_of_an_older_processor(fit):
    assert fit("-o small.aimodel --min-psnr 40")[0] == 0
    older = {
        "OPENBLAS_CORETYPE": "Nehalem",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4",
        "OMP_NUM_THREADS": "2",
    }
    command = "-m corelane_cli compress model.aimodel --recipe small.recipe.toml -o again.aimodel"
    done = run_python(*command.split(), env=os.environ | older)
    assert done.returncode == 0, done.stderr
    assert files_of("again.aimodel") == files_of("small.aimodel")


def test_a_model_its_calls_and_a_metric_may_be_functions(corelane):
    Path("m.py").write_text(SCRIPT)
    options = "--calls m.py:calls --metric m.py:closeness --min-score -0.1 --json -o small"
    status, out, _ = corelane("fit", "m.py:build", *options.split())
    assert (status, json.loads(out)["facts"]["score"] >= -0.1) == (0, True)
    assert corelane("convert", "m.py:build", "--recipe", "small.recipe.toml", "-o", "again")[0] == 0
    assert files_of("again") == files_of("small")


def test_a_fixture_brings_its_own_calls(corelane, model):
    record((model, CALLS[0]), "fixture", calls=CALLS)
    status, out, _ = corelane("fit", "fixture", "--max-size", "0.03 mb", "-o", "small", "--json")
    facts = json.loads(out)["facts"]
    assert (status, facts["held_out_calls"], facts["bytes"] <= 30_000) == (0, 2, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o small --max-size 2kB", "no asset meets the budget"),
        ("-o small", "give a budget"),
        ("-o small --max-size big", "--max-size takes a size"),
        ("-o small --min-agreement 99", "at most 1"),
        ("-o small --min-psnr 30 --judge scores", "there is no output 'scores'"),
        ("-o small --min-psnr 30 --schemes int5", "there is no scheme 'int5'"),
        ("-o small --min-psnr 30 --unit npu", "npu"),
        ("-o small --min-psnr 30 --calls missing.npz", "missing.npz"),
        ("-o model.aimodel --min-psnr 30", "a path of their own"),
        ("-o calls --min-psnr 30", "is not just an asset"),
        ("-o small --min-psnr 30 --recipe notes.toml", "notes.toml exists and is not from"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(fit, options, message):
    Path("notes.toml").write_text("# Mine.\n")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    status, out, err = fit(options)
    assert (status, message in out + err) == (1, True), out + err
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before
