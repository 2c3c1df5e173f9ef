import pytest

from tests.codegen.targets import TARGETS, select_target


@pytest.fixture(
    params=[TARGETS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[1:])]
)
def target(request, monkeypatch, tmp_path):
    """Repeats a test of `cpu:native` for each kind of processor."""
    select_target(request.param, monkeypatch, tmp_path)
