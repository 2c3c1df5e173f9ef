"""Short runs that nothing may outlive. benchmarks/memory.py has the long ones."""

import gc
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from corelane import AIProgram
from corelane.runtime import AIModel
from tests.programs import ENDLESS, weighted


@contextmanager
def no_collector():
    """What only the cycle collector would free may be gigabytes that it never notices."""
    gc.disable()
    gc.freeze()  # Sets aside all that exists already.
    try:
        yield
    finally:
        gc.unfreeze()
        gc.enable()


async def test_calls_leave_no_objects_behind(loaded):
    async with loaded(AIProgram.parse(ENDLESS)) as f:
        state, counts = f.make_state(), []
        with no_collector():
            for _ in range(2):
                for _ in range(100):
                    await f({"forever": np.array(False)}, state)
                counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 20


async def test_no_shape_keeps_its_inputs_or_outputs(loaded):
    async with loaded(weighted([1, 2])) as f:
        references = []
        with no_collector():
            for rows in range(1, 20):
                y = (await f({"x": (x := np.ones((rows, 2), "f"))}))["y"]
                references += map(weakref.ref, (x, y, y._buffer.data))
            assert [ref() for ref in references[:-6]] == [None] * (len(references) - 6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_closed_model_lets_go_of_its_files(tmp_path, specialization_options):
    path = weighted(np.ones(1000)).save_asset(tmp_path / "m").path
    with no_collector():
        model = await AIModel.load(path, specialization_options)
        await model.load_function()({"x": np.ones((1, 1000), "f")})
        model.close()
        gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()
