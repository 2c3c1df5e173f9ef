"""Every program that a test converts or optimises also goes to Apple's parser and verifier."""

import gc
import sys

import pytest
import torch

from corelane import AIProgram
from corelane_cli.main import main
from corelane_torch import TorchConverter
from tests.conformance.support_table import SupportTable
from tests.support import check_with_apple


def pytest_addoption(parser):
    parser.addoption("--every-sample", action="store_true", help="run all of the conformance suite")
    parser.addoption("--support-table", metavar="FILE", help="write what that suite found")


def pytest_configure(config):
    if (path := config.getoption("support_table")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(SupportTable(path))


def pytest_collectstart():
    # Tables of cases draw their tensors when their module is imported.
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    # The pretrained models take a minute each, which at the end would leave other workers idle.
    items.sort(key=lambda item: item.path.name != "test_workloads.py")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that torch and OpInfo have made.


@pytest.fixture(autouse=True)
def _stay_in_the_real_dialect(monkeypatch):
    to_coreai, optimize = TorchConverter.to_coreai, AIProgram.optimize

    def checked_to_coreai(self, **options):
        program = to_coreai(self, **options)
        check_with_apple(str(program))
        return program

    def checked_optimize(self, passes=None):
        optimize(self, passes)
        self.verify()
        check_with_apple(str(self))

    monkeypatch.setattr(TorchConverter, "to_coreai", checked_to_coreai)
    monkeypatch.setattr(AIProgram, "optimize", checked_optimize)


@pytest.fixture(autouse=True)
def _apart_from_the_users_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CORELANE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("CORELANE_CACHE_MB", raising=False)


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)


@pytest.fixture
def corelane(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder; gives (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["corelane", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
