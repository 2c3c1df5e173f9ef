"""The interface between the runtime and a compute unit."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

from corelane.compiler.buffer import Buffer
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.location import location_of
from corelane.ir.module import Module

CacheEntry: TypeAlias = dict[str, Array]
"""Byte arrays by name, as the cache stores them."""


@dataclass(frozen=True)
class Fallback:
    """An op that the chosen unit does not run itself."""

    op: str
    """The op's name."""

    reason: str
    """Why the unit cannot run it."""

    location: str
    """The source line and the submodule that it came from."""

    @classmethod
    def of(cls, op: ops.Op, reason: str) -> Self:
        """The fallback of an op in a program."""
        return cls(op.name, reason, str(location_of(op)))

    def __str__(self) -> str:
        return f"{self.op} at {self.location}: {self.reason}"


@dataclass(frozen=True)
class Placement:
    """Where and how a compiled function runs."""

    unit: str
    """The unit's name."""

    device: str
    """The software or hardware behind the unit on this machine."""

    fallbacks: tuple[Fallback, ...] = ()
    """The ops that run elsewhere."""

    is_hardware: bool = True
    """False for a stand-in or an emulation."""

    hand_overs: int | None = None
    """On `neural_engine`: how often work would pass between the engine and other hardware."""

    notes: tuple[str, ...] = ()
    """Anything else that the user should know, such as a slow choice of kernel."""

    is_brief: bool = False
    """Whether a call takes less time than waking a thread, and so may run on the caller's."""

    engine: str | None = None
    """Where a unit has several, the engine that runs every op other than the fallbacks."""

    def __str__(self) -> str:
        lines = [*self.notes, *(f"fell back: {fallback}" for fallback in self.fallbacks)]
        return "\n  ".join([f"{self.unit} ({self.device})", *lines])


class Span(NamedTuple):
    """One timed run of an op."""

    op: ops.Op | None
    """The op, or `None` if the kernel cannot be traced back to one."""

    start: int
    """In nanoseconds since the epoch."""

    duration: int
    """In nanoseconds."""

    kernel: str | None = None
    """The engine's own name for what it ran, which may stand for several ops."""


@dataclass
class Tracer:
    """Collects the timings of a unit that is being profiled."""

    spans: list[Span] = field(default_factory=list)
    """The unit appends one for each op that it runs."""

    deferred: list[Callable[[], Sequence[Span]]] = field(default_factory=list)
    """Called once, after the last call, for engines that report their timings only then."""


@dataclass(frozen=True)
class Settings:
    """What the user asked of a unit. A unit ignores those that do not apply to it."""

    threads: int | None = None
    """The maximum number of threads for one call; `None` lets the unit choose."""

    may_round_activations: bool = False
    """Whether a kernel on compressed weights may round its other operand to int8."""

    tracer: Tracer | None = None
    """Where to report timings, if the unit is being profiled."""

    may_run_metal: bool = False
    """Whether the source of the program's Metal kernels may be compiled and run."""

    sanitize_metal: bool = True
    """Whether emulated Metal source runs under the sanitizer."""


@dataclass
class Call:
    """What a running call shares with its caller."""

    cancellation: ctypes.c_bool = field(default_factory=ctypes.c_bool)
    """The memory behind `cancelled`, for native code to read."""

    undo: list[Callable[[], None]] = field(default_factory=list)
    """Called last to first, these reverse the writes to state so far."""

    overwritten: list[Array] = field(default_factory=list)
    """The data of the states that were written in a way that cannot be undone."""

    @property
    def cancelled(self) -> bool:
        """Set from another thread. Units check it between ops and between iterations of a loop."""
        return self.cancellation.value

    def cancel(self) -> None:
        """Ask the unit to stop at its next check."""
        self.cancellation.value = True


class Executable(Protocol):
    """A compiled function."""

    @property
    def placement(self) -> Placement:
        """Where and how it runs."""

    def run(self, call: Call, states: Sequence[Buffer], inputs: Sequence[Buffer]) -> list[Buffer]:
        """Update `states`, leave `inputs` unchanged, and return outputs that share no memory.

        After a failure the states are as they were, except for those in `call.overwritten`.
        Calls on different states may run at the same time.
        """


@runtime_checkable
class Closable(Protocol):
    """An `Executable` that holds resources also implements this."""

    def close(self) -> None:
        """Free the resources. It is called once, after the last call has ended."""


class Unit(Protocol):
    """A compute unit. One is constructed, with no arguments, for each model that is loaded."""

    @property
    def device(self) -> str:
        """The software or hardware behind the unit on this machine, in words."""

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        """Compile one function without changing `module`, or raise `UnitUnavailableError`."""


@runtime_checkable
class CachingUnit(Unit, Protocol):
    """A unit that can also compile in two steps, of which the first is cached on disk."""

    def translate(self, module: Module, entry_point: str, settings: Settings) -> CacheEntry:
        """Do all of the work whose result can be stored."""

    def link(self, entry: CacheEntry, settings: Settings) -> Executable:
        """Finish compiling, from what `translate` returned in this process or an earlier one."""
