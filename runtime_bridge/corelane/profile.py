"""Where a function's time goes: by op, by source module, and as a Chrome trace."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from corelane.compiler.interface import Span, Tracer
from corelane.errors import InputError, UnitUnavailableError
from corelane.ir.location import Location, location_of
from corelane.program import AIProgram, module_of
from corelane.runtime import AIModel, Placement, SpecializationOptions
from corelane.runtime.scheduler import run_blocking
from corelane.units import load_unit

__all__ = ["Cost", "Profile", "profile"]

_NOWHERE = "(no module)"


class Cost(NamedTuple):
    """The time that a group of ops takes in one call."""

    name: str
    """The op or module that the group stands for."""

    count: int  # type: ignore[assignment]
    """How many ops of the group run."""

    seconds: float
    """Their total time, as a mean over the calls."""


class _Event(NamedTuple):
    name: str
    location: Location
    span: Span


@dataclass(frozen=True)
class Profile:
    """The timings of a function's ops. It comes from `profile`."""

    placement: Placement
    """Where the function ran."""

    calls: int
    """How many calls were timed."""

    seconds: float
    """The median time of a call, including the overhead of timing each op."""

    _events: list[_Event]

    def by_op(self) -> list[Cost]:
        """Time by kind of op, largest first. On `cpu`, each name says what ran it."""
        return self._grouped(lambda event: event.name)

    def by_module(self, depth: int | None = None) -> list[Cost]:
        """Time by PyTorch submodule, largest first.

        Repeated layers count as one, with `*` for their number. Paths are cut after `depth` parts.
        """

        def path(event: _Event) -> str:
            return ".".join(event.location.in_any_layer.module.split(".")[:depth]) or _NOWHERE

        return self._grouped(path)

    def _grouped(self, key: Callable[[_Event], str]) -> list[Cost]:
        durations = defaultdict(list)
        for event in self._events:
            durations[key(event)].append(event.span.duration)
        costs = (
            Cost(name, round(len(each) / self.calls), sum(each) / self.calls / 1e9)
            for name, each in durations.items()
        )
        return sorted(costs, key=lambda cost: -cost.seconds)

    def chrome_trace(self) -> dict[str, Any]:
        """JSON for chrome://tracing or Perfetto."""
        first = self._events[0].span.start
        events = [
            {"name": name, "ph": "X", "pid": 0, "tid": 0}
            | {"ts": (span.start - first) / 1e3, "dur": span.duration / 1e3}
            | {"args": {"module": at.module, "source": f"{at.file}:{at.line}"}}
            for name, at, span in self._events
        ]
        return {"traceEvents": events, "otherData": {"unit": str(self.placement)}}


def profile(
    program: AIProgram,
    inputs: Mapping[str, Any],
    *,
    unit: str = "cpu",
    function: str = "main",
    state: Mapping[str, Any] | None = None,
    calls: int = 10,
    round_activations: bool = False,
    allow_metal_source: bool = False,
) -> Profile:
    """Time each op of `function` over `calls` calls, after one call to warm up.

    `inputs` and `state` map names to arrays. All the calls share one state, which starts from the
    program's initial values, except where `state` gives others.
    """
    if calls < 1:
        raise InputError(f"the number of calls must be at least 1, not {calls}")
    module, tracer = module_of(program), Tracer()
    options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
    options = options.with_activation_rounding(allowed=round_activations)
    options = options.with_metal_source(allowed=allow_metal_source, sanitize=False)
    model = AIModel(module, load_unit(unit), options, tracer)
    loaded, states = model.load_function(function), model.make_state(state)

    async def ends() -> list[int]:
        times = []
        for _ in range(1 + calls):
            await loaded(inputs, states)
            times.append(time.time_ns())
        return times

    try:
        times = run_blocking(ends)
        spans = [*tracer.spans, *(span for collect in tracer.deferred for span in collect())]
    finally:
        model.close()
    spans = sorted((span for span in spans if span.start >= times[0]), key=lambda span: span.start)
    if not spans:
        raise UnitUnavailableError(f"the unit {unit!r} reported no op of {function!r} to time")
    seconds = statistics.median(end - start for start, end in pairwise(times)) / 1e9
    return Profile(loaded.placement, calls, seconds, [_event(span) for span in spans])


def _event(span: Span) -> _Event:
    if span.op is None:
        return _Event(f"({span.kernel})", Location(), span)
    op = span.op
    name = op.short_label
    return _Event(f"{name} ({span.kernel})" if span.kernel else name, location_of(op), span)
