"""What the plugin tells the running test's validations, and what they tell it."""

from __future__ import annotations

from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corelane import AIProgram
    from corelane_testing.recording import Recording

DEFAULT_UNIT = "interpreter"


@dataclass
class RunningTest:
    units: Sequence[str] = (DEFAULT_UNIT,)
    keeps_recordings: bool = False
    recordings: list[tuple[AIProgram, Recording]] = field(default_factory=list)
    validations: list[Coroutine[Any, Any, None]] = field(default_factory=list)


# Not a context variable: async plugins run tests in tasks and threads that would not inherit it.
_running: list[RunningTest] = []


def current() -> RunningTest:
    """The running test or, outside pytest, the defaults."""
    return _running[-1] if _running else RunningTest()


@contextmanager
def running(test: RunningTest) -> Iterator[None]:
    _running.append(test)
    try:
        yield
    finally:
        _running.pop()
