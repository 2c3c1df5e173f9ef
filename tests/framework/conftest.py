import sys

import pytest


@pytest.fixture
def project(pytester, monkeypatch):
    # An in-process run forgets the modules that it imported, but torch's cannot be imported twice.
    def forget_only_its_own(snapshot):
        for name in [name for name in sys.modules if name in ("test_it", "test_sum")]:
            del sys.modules[name]

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_only_its_own)
    pytester.makeini("[pytest]\nasyncio_default_fixture_loop_scope = function")
    return pytester
