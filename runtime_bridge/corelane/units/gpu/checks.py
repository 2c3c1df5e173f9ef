"""Checks that wait to be evaluated. MLX checks no index, and asking at each op would stall it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import mlx.core as mx

from corelane.ir import ops
from corelane.units.plan import failure

_current: ContextVar["Checks"] = ContextVar("checks")


@dataclass
class Checks:
    op: ops.Op | None = None
    """The op being run, to which new checks belong."""

    flags: list[mx.array] = field(default_factory=list)
    problems: list[tuple[ops.Op | None, str]] = field(default_factory=list)

    @contextmanager
    def active(self) -> Iterator["Checks"]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def settle(self) -> None:
        """Wait for the checks so far, and raise the first that failed."""
        flags, problems, self.flags, self.problems = self.flags, self.problems, [], []
        if flags and (wrong := mx.stack(flags)).any().item():
            op, problem = problems[int(wrong.argmax())]
            assert op is not None
            raise failure(op, problem)


def current() -> Checks:
    return _current.get()


def fail_if(wrong: mx.array, problem: str) -> None:
    """The kernel must still go on safely, since the failure is only found later."""
    checks = current()
    checks.flags.append(wrong.any())
    checks.problems.append((checks.op, problem))
