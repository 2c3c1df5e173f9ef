import asyncio
import threading
from functools import cache

import anyio
import numpy as np
import pytest
import torch

from corelane.errors import InputError
from corelane.runtime import InferenceFunction
from tests.support import convert, module

BACKENDS = pytest.mark.parametrize("backend", ["asyncio", "trio"])
ZERO = {"x": np.zeros((), "i")}


@cache
def counter():
    def forward(self, x):
        self.count.add_(1)
        return self.count + x

    zero = torch.tensor(0)
    return convert(module(forward, count=zero), zero.clone(), output_names=["y"], state_names=["n"])


class Gate:
    """Holds calls on their worker threads until it is opened."""

    def __init__(self, monkeypatch):
        self.arrivals, self.opened = [], threading.Event()
        run = InferenceFunction._run

        def held(function, *arguments):
            self.arrivals.append(threading.current_thread())
            assert self.opened.wait(30)
            return run(function, *arguments)

        monkeypatch.setattr(InferenceFunction, "_run", held)

    async def until(self, count):
        with anyio.fail_after(30):
            while len(self.arrivals) < count:
                await anyio.sleep(0.001)


@BACKENDS
def test_concurrent_calls_on_one_state_lose_no_update(loaded, backend):
    async def main():
        seen = []
        async with loaded(counter()) as f, anyio.create_task_group() as group:
            state = f.make_state()

            async def call():
                seen.append(int((await f(ZERO, state))["y"].numpy()))

            for _ in range(200):
                group.start_soon(call)
            while len(seen) < 200:
                await anyio.sleep(0.01)
        return sorted(seen), int(state["n"].numpy())

    assert anyio.run(main, backend=backend) == (list(range(1, 201)), 200)


async def test_calls_on_one_state_keep_their_order(loaded):
    async with loaded(counter()) as f:
        state = f.make_state()
        results = await asyncio.gather(*(f(ZERO, state) for _ in range(50)))
    assert [int(result["y"].numpy()) for result in results] == list(range(1, 51))


@BACKENDS
def test_the_loop_runs_on_while_calls_on_separate_states_overlap(loaded, backend, monkeypatch):
    async def main():
        gate = Gate(monkeypatch)
        async with loaded(counter()) as f, anyio.create_task_group() as group:
            for _ in range(2):
                group.start_soon(f, ZERO, f.make_state())
            await gate.until(2)
            gate.opened.set()
        return set(gate.arrivals)

    threads = anyio.run(main, backend=backend)
    assert len(threads) == 2
    assert threading.current_thread() not in threads


@BACKENDS
def test_a_cancelled_call_has_finished_or_not_begun(loaded, backend, monkeypatch):
    async def main():
        gate = Gate(monkeypatch)
        async with loaded(counter()) as f:
            state = f.make_state()
            async with anyio.create_task_group() as group:
                for _ in range(3):
                    group.start_soon(f, ZERO, state)
                await gate.until(1)
                threading.Timer(0.2, gate.opened.set).start()
                group.cancel_scope.cancel()
            after_cancel = int(state["n"].numpy())
            return after_cancel, int((await f(ZERO, state))["y"].numpy())

    assert anyio.run(main, backend=backend) == (1, 2)


async def test_asyncios_own_cancel_also_waits(loaded, monkeypatch):
    gate = Gate(monkeypatch)
    async with loaded(counter()) as f:
        state = f.make_state()
        task = asyncio.ensure_future(f(ZERO, state))
        await gate.until(1)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        assert not task.done()
        gate.opened.set()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert int(state["n"].numpy()) == 1


@pytest.mark.control_flow
async def test_an_endless_loop_can_be_cancelled(loaded):
    def endless(x):
        return torch.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1,), (x,))

    async with loaded(convert(endless, torch.ones(2))) as f:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(f({"x": np.ones(2, "f")}), 0.1)


async def test_a_function_cannot_outlive_its_model(loaded):
    async with loaded(counter()) as f:
        state = f.make_state()
    with pytest.raises(InputError, match="closed"):
        await f(ZERO, state)
