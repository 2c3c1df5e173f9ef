"""The built wheel, installed by itself, in a project that has nothing but one test file."""

import subprocess
import sysconfig
import venv

import pytest

from tests.support import ROOT, run_python

TEST = """
import torch
import corelane
from corelane_testing import validate_numerical_output_sync

def test_gelu():
    assert "site-packages" in corelane.__file__
    validate_numerical_output_sync(model=torch.nn.GELU(), input=torch.randn(5))
"""


@pytest.mark.unit_independent
def test_the_wheel_brings_the_plugin_and_the_command(tmp_path):
    assert (
        run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT).returncode
        == 0
    )
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(environment := tmp_path / "environment")
    python = environment / "bin" / "python"
    install = ["-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel]
    assert run_python(*install).returncode == 0
    # Borrow the dependencies. A folder added this way has its own .pth files ignored, and with
    # them the editable install.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (project := tmp_path / "project").mkdir()
    (project / "test_op.py").write_text(TEST)

    def run(*command):
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "2 passed" in run(
        python, "-m", "pytest", "--compute-unit-kind", "interpreter,cpu", "--dump-optests"
    )
    assert "1 passed, 0 failed" in run(
        python.with_name("corelane"), "replay", "op_tests", "--unit", "cpu"
    )
    assert len(list(packages.glob("corelane*/py.typed"))) == 4
