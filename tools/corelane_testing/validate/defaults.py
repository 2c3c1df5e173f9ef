"""The defaults that the pytest plugin supplies to op tests.

`validate_numerical_output` is called without a fixture, so the plugin cannot pass it anything.
The plugin publishes its defaults here instead, and only the constructor of `OpTest` reads them.
The plugin imports this in every pytest run, so it must stay light.
"""

from __future__ import annotations

from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corelane_testing.recording.findings import Finding
    from corelane_testing.recording.replay import Replay
    from corelane_torch import TorchConverter

    Failure = tuple[Replay, TorchConverter | None]
    """A replay that did not match, and the converter that made its program, if any."""

DEFAULT_UNIT = "interpreter"


@dataclass
class Log:
    """What the op tests inside one pytest test did, for the plugin to report and dump."""

    keeps_passes: bool = False
    keeps_findings: bool = False
    keeps_replays: bool = False
    coroutines: list[Coroutine[Any, Any, None]] = field(default_factory=list)
    """The coroutines that were returned to the test, which must await them."""

    caveats: list[str] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """With `keeps_findings`: every comparison, by unit."""

    replays: list[Replay] = field(default_factory=list)
    """With `keeps_replays`: every replay that ran."""

    passes: list[Replay] = field(default_factory=list)
    """With `keeps_passes`: one replay for each assertion that passed."""

    kept: list[object] = field(default_factory=list)
    """The op tests of `passes`, whose temporary assets must exist until they are dumped."""

    failures: dict[BaseException, Failure] = field(default_factory=dict)
    """The mismatches, in which the plugin looks for the first wrong op."""

    failed_replays: dict[BaseException, Replay] = field(default_factory=dict)
    """The replay behind each mismatch or error of a unit, which can be saved as a fixture."""

    def add(self, replay: Replay) -> Replay:
        """Note the caveats and findings of a finished replay, and return it."""
        self.caveats += replay.caveats
        self.replays += [replay] * self.keeps_replays
        if self.keeps_findings:
            self.findings.setdefault(replay.unit, []).extend(replay.findings)
        return replay

    @contextmanager
    def watching(self, replay: Replay) -> Iterator[None]:
        """Note `replay` as the one behind any error that the block raises."""
        try:
            yield
        except Exception as error:
            self.failed_replays[error] = replay
            raise

    def replace_error(self, old: BaseException, new: BaseException) -> None:
        """Note that `new` is raised in place of `old`."""
        if old in self.failures:
            self.failures[new] = self.failures.pop(old)
        if old in self.failed_replays:
            self.failed_replays[new] = self.failed_replays.pop(old)


@dataclass
class Defaults:
    """The units and flags that an `OpTest` uses unless it has its own, and where it logs to."""

    units: Sequence[str] = (DEFAULT_UNIT,)
    no_fallback: bool = False
    require_hardware: bool = False
    allow_metal_source: bool = False
    log: Log = field(default_factory=Log)
    expired: bool = False
    """Whether the pytest test that these are for has ended."""


# Not a context variable: async plugins run tests in tasks and threads that would not inherit one.
_published: list[Defaults] = []


def published_defaults() -> Defaults:
    """The defaults of the running pytest test, or plain ones outside pytest."""
    return _published[-1] if _published else Defaults()


@contextmanager
def publishing(defaults: Defaults) -> Iterator[None]:
    """Make these the defaults of the op tests that are created inside the block."""
    _published.append(defaults)
    try:
        yield
    finally:
        _published.pop().expired = True
