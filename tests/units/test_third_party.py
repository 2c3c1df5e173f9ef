import os

import pytest

from tests.support import ROOT, run_python

UNIT = """
from corelane.units import Placement, load_unit

class Relay:
    device = "the interpreter under another name"

    def compile(self, module, entry_point, settings):
        self.run = load_unit("interpreter").compile(module, entry_point, settings).run
        self.placement = Placement("relay", self.device, is_hardware=False)
        return self
"""


@pytest.mark.unit_independent
def test_a_package_adds_a_unit_through_an_entry_point(tmp_path):
    (tmp_path / "relay.py").write_text(UNIT)
    (metadata := tmp_path / "relay-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: relay\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[corelane.units]\nrelay = relay:Relay\n")

    def corelane(*arguments):
        return run_python(
            "-m", "corelane_cli", *arguments, env={**os.environ, "PYTHONPATH": str(tmp_path)}
        )

    assert "under another name" in corelane("units").stdout
    assert corelane("replay", ROOT / "op_tests", "--unit", "relay").returncode == 0
    refused = corelane("replay", ROOT / "op_tests", "--unit", "relay", "--require-hardware")
    assert (refused.returncode, "hardware is required" in refused.stderr) == (1, True)
