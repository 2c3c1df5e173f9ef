"""What only a process of its own can show: signals, imports and the network."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from corelane import AIProgram
from tests.programs import ENDLESS
from tests.support import ROOT, run_python

pytestmark = pytest.mark.unit_independent

SAYS_WHEN_IT_RUNS = """
import asyncio, signal
from corelane.runtime import InferenceFunction

# A shell's background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Python misses a signal that comes just as its loop goes to sleep, so keep waking it.
def tick():
    asyncio.get_running_loop().call_later(0.05, tick)

call, run = InferenceFunction.__call__, InferenceFunction._run

async def ticking(*arguments):
    tick()
    return await call(*arguments)

InferenceFunction.__call__ = ticking
InferenceFunction._run = lambda *arguments: print("running", flush=True) or run(*arguments)
"""
COMMAND = """
import sys
from corelane_cli.main import main
sys.argv[1:] = "run m --unit cpu --inputs in.npz --save-state out.npz".split()
main()
"""
BARE_LOOP = """
import asyncio, numpy
from corelane.runtime import AIModel
loop = asyncio.new_event_loop()
f = loop.run_until_complete(AIModel.load("m")).load_function()
loop.run_until_complete(f(dict(numpy.load("in.npz")), f.make_state()))
"""


@pytest.mark.parametrize(
    ("script", "status"), [(COMMAND, 130), (BARE_LOOP, -signal.SIGINT)], ids=["command", "script"]
)
def test_ctrl_c_ends_an_endless_call(tmp_path, script, status):
    AIProgram.parse(ENDLESS).save_asset(tmp_path / "m")
    np.savez(tmp_path / "in.npz", forever=True)
    command = [sys.executable, "-c", SAYS_WHEN_IT_RUNS + script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == status
        finally:
            process.kill()
        assert script is BARE_LOOP or "Traceback" not in process.stderr.read()
    assert not (tmp_path / "out.npz").exists()


WATCHED = """
import os, sys
events = []
watched = {"socket.connect", "socket.getaddrinfo", "socket.sendto", "pickle.find_class"}
sys.addaudithook(lambda event, _: events.append(event) if event in watched else None)
from corelane_cli.main import app
for unit in ("interpreter", "cpu", "gpu", "neural_engine"):
    assert not app(["replay", sys.argv[1], "--unit", unit], standalone_mode=False)
assert not events, events
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {"pytest", "torch"} & set(sys.modules)
"""


def test_running_needs_no_torch_no_pytest_no_pickle_and_no_network():
    done = run_python("-c", WATCHED, ROOT / "op_tests/ops/test_control_flow")
    assert done.returncode == 0, done.stdout + done.stderr
