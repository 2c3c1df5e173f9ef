"""Runs work on a bounded pool of threads, in the order it was submitted for each state."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from corelane.runtime.ndarray import NDArray

T = TypeVar("T")

_lock: threading.Lock
_pool: ThreadPoolExecutor


def _start() -> None:
    global _lock, _pool
    _lock, _pool = threading.Lock(), ThreadPoolExecutor(thread_name_prefix="corelane")


_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)


def submit(work: Callable[[], T], states: Iterable[NDArray] = ()) -> Future[T]:
    """Run `work` once all that was submitted earlier on any of these states is over."""
    result: Future[T] = Future()
    # Not `result` itself: a cancelled call must still hold later ones behind earlier ones.
    turn: Future[None] = Future()
    with _lock:
        earlier = set()
        for state in states:
            earlier.add(state._last_turn)
            state._last_turn = turn

    def run() -> None:
        try:
            if result.set_running_or_notify_cancel():
                result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        finally:
            turn.set_result(None)

    def wait_for(turns: list[Future[None]]) -> None:
        if turns:
            turns[0].add_done_callback(lambda _: wait_for(turns[1:]))
        else:
            _pool.submit(run)

    wait_for([t for t in earlier if t is not None and t is not turn and not t.done()])
    return result


async def run_in_thread(
    work: Callable[[], T],
    states: Iterable[NDArray] = (),
    on_cancel: Callable[[], None] = lambda: None,
) -> T:
    """`submit`, awaited. When cancellation comes through, `work` has not begun or is over."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    done = anyio.Event()
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon

    def wake(_: Future[T]) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            call_soon(done.set)

    future = submit(work, states)
    future.add_done_callback(wake)
    try:
        await done.wait()
    except BaseException:
        if not future.cancel():
            on_cancel()
            await _outlast(done)
        raise
    return future.result()


async def _outlast(done: anyio.Event) -> None:
    with anyio.CancelScope(shield=True):
        while not done.is_set():
            # asyncio's own `Task.cancel` goes through the shield.
            with suppress(anyio.get_cancelled_exc_class()):
                await done.wait()
