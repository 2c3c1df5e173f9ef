"""Options and fixtures for all tests. tiers.py decides which tests are quick."""

import gc
import os
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from coreai import authoring

from corelane import AIProgram
from corelane.assets.apple import asset as apple_format
from corelane.assets.apple.writer import inline_zero_offsets
from corelane.codegen import build
from corelane.passes import run_passes
from corelane_cli.main import main
from corelane_torch import TorchConverter
from tests.apple.oracle import require_same_ops
from tests.conformance.support_table import SupportTable
from tests.support import check_with_apple

pytest_plugins = ["tests.tiers"]


def pytest_addoption(parser):
    parser.addoption("--every-sample", action="store_true", help="run every OpInfo sample")
    parser.addoption("--support-table", metavar="FILE", help="write the OpInfo results here")
    parser.addoption("--address-sanitizer", action="store_true", help="see `make test-asan`")


def pytest_configure(config):
    if config.getoption("address_sanitizer"):
        # Checks that are calls, not inline code, build many times as fast.
        checks = "-fsanitize=address", "-fsanitize-address-outline-instrumentation"
        build.FLAGS = (*build.FLAGS, *checks, "-fno-sanitize-address-use-after-scope")
        del os.environ["LD_PRELOAD"]  # The compiler must not load the sanitizer's runtime.
    if (path := config.getoption("support_table")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(SupportTable(path))


def pytest_collectstart():
    # Tables of test cases create random tensors at import time.
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    # Start the longest tests first, so that no worker is left idle at the end.
    items.sort(key=lambda item: item.path.name != "test_workloads.py")


def pytest_collection_finish():
    gc.freeze()  # Keep the garbage collector from rescanning torch's and OpInfo's objects.


@pytest.fixture(autouse=True)
def _verify_with_apple(monkeypatch):
    """Pass every program that a test converts or optimises to Apple's parser and verifier."""
    to_coreai, optimize = TorchConverter.to_coreai, AIProgram.optimize

    def check(program):
        inline_zero_offsets(module := program.module.clone())
        check_with_apple(str(AIProgram(module)))

    def checked_to_coreai(self, **options):
        program = to_coreai(self, **options)
        check(program)
        return program

    def checked_optimize(self, passes=None):
        optimize(self, passes)
        check(self)

    monkeypatch.setattr(TorchConverter, "to_coreai", checked_to_coreai)
    monkeypatch.setattr(AIProgram, "optimize", checked_optimize)


@pytest.fixture(autouse=True)
def _verify_after_each_pass(monkeypatch):
    for module in ("corelane.program", apple_format.__name__):
        monkeypatch.setattr(f"{module}.run_passes", partial(run_passes, verify_each=True))


@pytest.fixture(autouse=True, scope="session")
def _compare_decoders():
    """Decode every Apple asset that a test writes, with corelane and with Apple's loader."""

    def checked(save):
        def save_and_compare(program, path, *args, **kwargs):
            result = save(program, path, *args, **kwargs)
            require_same_ops(Path(path, "main.mlirb") if Path(path).is_dir() else path)
            return result

        return save_and_compare

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in (
            (authoring.AIProgram, "save_asset"),
            (authoring.AIProgram, "_save_bytecode"),
            (apple_format, "save_folder"),
            (apple_format, "save_file"),
        ):
            patch.setattr(owner, name, checked(getattr(owner, name)))
        yield


@pytest.fixture(autouse=True)
def _use_a_temporary_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CORELANE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("CORELANE_CACHE_MB", raising=False)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def corelane(monkeypatch, capsys, tmp_path):
    """Run `corelane` in this process, in an empty directory. Returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["corelane", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
