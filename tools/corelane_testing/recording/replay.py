"""Make a recording's calls on a unit. Tests and all diagnoses use this. Does not import torch."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from corelane import AIModelAsset
from corelane.errors import ExecutionError
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.ops import MetalKernel
from corelane.runtime import (
    AIModel,
    ComputeUnitKind,
    NDArray,
    Placement,
    SpecializationOptions,
    StorageKind,
)
from corelane.runtime.scheduler import run_blocking
from corelane_testing.compare.comparison import MismatchError
from corelane_testing.recording.findings import Finding, compare_call, describe_call, failures
from corelane_testing.recording.recording import RecordedCall, Recording


@dataclass(eq=False, repr=False)
class Replay:
    """One run of recorded calls on a compute unit, and what it found. `OpTest.run` returns one.

    Every output and state is compared after every call that has expected results. The run stops
    after the first call that fails, unless the recording has a gate: drift is shown to the end.
    """

    asset: AIModelAsset
    recording: Recording
    unit: str
    _: KW_ONLY
    no_fallback: bool = False
    require_hardware: bool = False
    backing: StorageKind = StorageKind.BYTES
    compare: bool = True
    """If false, the calls are only made and timed."""

    with_metrics: bool = True
    keep_results: bool = False
    """Whether to fill `results`. Otherwise memory use does not grow with the number of calls."""

    keep_last_call: bool = False
    model: AIModel | None = None
    """The asset, if it is loaded already. It is then left loaded."""

    findings: list[Finding] = field(init=False, default_factory=list)
    """The comparison of each tensor: its `call`, `kind`, `name` and `comparison`."""

    results: dict[int, RecordedCall] = field(init=False, default_factory=dict)
    """The unit's `outputs` and `final_state` as NumPy arrays, by call number from 1."""

    last_call: RecordedCall | None = field(init=False, default=None)
    """With `keep_last_call`: the last call made, with the whole state that it should start from."""

    placements: list[Placement] = field(init=False, default_factory=list)
    """For each entry point, the device that ran it and the ops that fell back."""

    caveats: list[str] = field(init=False, default_factory=list)
    """What a pass does not show, such as Metal source that was not executed."""

    load_seconds: float = field(init=False, default=0.0)
    call_seconds: list[float] = field(init=False, default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        """The findings whose tensors do not agree."""
        return failures(self.findings)

    @property
    def options(self) -> SpecializationOptions:
        """The options that the asset is loaded with."""
        return load_options(
            self.unit, self.no_fallback, self.require_hardware, self.recording.round_activations
        ).with_metal_source(
            allowed=self.recording.allow_metal_source, sanitize=self.recording.sanitize_metal
        )

    def require_match(self) -> None:
        """Raise `MismatchError`, with a line for each failure, if there are any."""
        __tracebackhide__ = True
        if wrong := self.failures:
            raise MismatchError("\n".join(f"on {self.unit}, {finding}" for finding in wrong))

    def run(self, *, rounds: int = 1, reference: Replay | None = None) -> Self:
        """Call `run_async` and wait for it. This works inside an event loop too."""
        return run_blocking(lambda: self.run_async(rounds=rounds, reference=reference))

    async def run_async(self, *, rounds: int = 1, reference: Replay | None = None) -> Self:
        """Load the asset and make the calls. Raises `MismatchError` if nothing can be compared.

        Rounds after the first repeat the calls from the initial state, only to time them.
        A `reference` runs alongside, call by call, and its results replace the recorded ones.
        """
        async with self._loaded(), reference._loaded() if reference else nullcontext():
            calls = self.recording.calls
            expected_state = self._copy_state() if self.keep_last_call else {}
            for number, call in enumerate(calls, 1):
                if self._has_failed and not self.recording.gate:
                    break
                expected = await reference._as_expected(number, call) if reference else call
                if await self._step(number, expected) is not None and self.keep_last_call:
                    start = {**expected_state, **call.given_state}
                    self.last_call = replace(expected, inputs=dict(call.inputs), given_state=start)
                    expected_state |= expected.final_state
            for _ in range(rounds - 1):
                self._state = self._model.make_state(self.recording.given_state)
                for number, call in enumerate(calls, 1):
                    await self._call(number, call)
        if self.compare and not (self._has_failed or any(f.call for f in self.findings)):
            raise MismatchError("nothing was compared: there are no outputs and no state")
        return self

    @asynccontextmanager
    async def _loaded(self) -> AsyncIterator[None]:
        """Load the model, make its state, and compare that with the recorded initial state."""
        options, start, self._has_failed = self.options, time.perf_counter(), False
        async with (
            nullcontext(self.model) if self.model else self.asset.executable(options) as model
        ):
            self._model, self._state = model, model.make_state(self.recording.given_state)
            self.load_seconds = time.perf_counter() - start
            self.placements = [model.load_function(name).placement for name in model.function_names]
            self.caveats += self.recording.caveats
            for fallback in (f for p in self.placements for f in p.fallbacks):
                if fallback.op == MetalKernel.name and not options.allow_metal_source:
                    self.caveats.append(f"on {self.unit}, {fallback.reason}")
            initial = self.recording.initial_state
            own = {name: x for name, x in self._state.items() if name in initial}
            self._compare(0, RecordedCall("", {}, {}, initial), {}, own)
            try:
                yield
            finally:
                del self._model, self._state

    async def _step(self, number: int, call: RecordedCall) -> dict[str, Array] | None:
        """Make a call and compare its results. Returns the outputs, as `_call` does."""
        outputs = await self._call(number, call)
        if outputs is not None and call.checked:
            self._compare(number, call, outputs, self._state)
            if self.keep_results:
                self.results[number] = self._with_results(call, outputs)
        return outputs

    async def _as_expected(self, number: int, call: RecordedCall) -> RecordedCall:
        outputs = await self._step(number, call)
        return (
            replace(call, checked=False) if outputs is None else self._with_results(call, outputs)
        )

    async def _call(self, number: int, call: RecordedCall) -> dict[str, Array] | None:
        """Make and time a call. Returns `None` if the unit refused an added empty input."""
        self._state.update({k: NDArray(x, self.backing) for k, x in call.given_state.items()})
        inputs = {name: NDArray(x, self.backing) for name, x in call.inputs.items()}
        try:
            function, start = self._model.load_function(call.entry_point), time.perf_counter()
            outputs = {k: y.numpy() for k, y in (await function(inputs, self._state)).items()}
        except Exception as error:
            # A `Dim` allows size 0 by default, so a refusal is acceptable. A wrong answer is not.
            if isinstance(error, ExecutionError) and call.is_added_and_empty:
                self.caveats.append(f"on {self.unit}, a call with an empty input is refused")
                return None
            when = describe_call(number, call.entry_point, call.other_size)
            error.add_note(f"on the unit {self.unit}, in {when}")
            raise
        self.call_seconds.append(time.perf_counter() - start)
        return outputs

    def _compare(
        self, number: int, call: RecordedCall, outputs: Mapping[str, Any], state: Mapping[str, Any]
    ) -> None:
        if self.compare:
            arguments = self.recording, self.unit, number, call, outputs, state
            found = list(compare_call(*arguments, with_metrics=self.with_metrics))
            self.findings += found
            self._has_failed |= bool(failures(found))

    def _with_results(self, call: RecordedCall, outputs: Mapping[str, Array]) -> RecordedCall:
        return replace(call, outputs=outputs, final_state=self._copy_state(), checked=True)

    def _copy_state(self) -> dict[str, Array]:
        return {name: x.numpy().copy() for name, x in self._state.items()}


def load_options(
    unit: str, no_fallback: bool, require_hardware: bool, round_activations: bool = False
) -> SpecializationOptions:
    """The runtime's options for these command-line flags."""
    return SpecializationOptions(
        preferred_compute_unit_kind=ComputeUnitKind(unit),
        allow_fallback=not no_fallback,
        require_hardware=require_hardware,
        allow_activation_rounding=round_activations,
    )


def call_once(
    module: Module, call: RecordedCall, unit: str, like: Recording | None = None
) -> RecordedCall:
    """Make one call on a module in memory. Returns the call with the unit's results.

    Metal kernels run as they do in the recording `like`, or else as their references.
    """
    call = replace(call, checked=True, resized_from=None)
    asset, recording = AIModelAsset(Path(), module), Recording([call], {})
    if like and like.allow_metal_source:
        recording = replace(recording, allow_metal_source=True, sanitize_metal=like.sanitize_metal)
    return Replay(asset, recording, unit, compare=False, keep_results=True).run().results[1]


def default_reference(unit: str) -> str:
    """The unit to compare `unit` with, where the user names none."""
    return "cpu" if unit == "interpreter" else "interpreter"
