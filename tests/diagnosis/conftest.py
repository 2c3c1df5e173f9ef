import pytest

from corelane_testing import record
from examples.keyword_spotter import build, stream


@pytest.fixture(scope="session")
def spotter(tmp_path_factory):
    """A fixture of 16 calls, with results for two."""
    path = tmp_path_factory.mktemp("recorded") / "spotter"
    record(build(), path, calls=stream(), expect=[3, 16], decisions=["linear_2"])
    return path
