"""Calls with the results that PyTorch gave, and their replay on a unit. Needs no torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from corelane import AIModelAsset
from corelane.ir.dtypes import Array
from corelane.ir.ops import MetalKernel
from corelane.runtime import NDArray, StorageKind
from corelane.runtime.ndarray import to_numpy
from corelane_testing import context
from corelane_testing.compare import Comparison, MismatchError, Tolerance, compare


@dataclass(frozen=True)
class RecordedCall:
    entry_point: str
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    final_state: Mapping[str, Array]
    given_state: Mapping[str, Array] = field(default_factory=dict)
    """States that the caller supplies for this call: the inputs that the model writes into."""


@dataclass(frozen=True)
class Recording:
    calls: Sequence[RecordedCall]
    initial_state: Mapping[str, Array]
    """What the asset's own states must start as."""

    tolerance: Tolerance = field(default_factory=Tolerance)


@dataclass(frozen=True)
class Finding:
    """One tensor compared after one call, or with a `call` of 0, before the first."""

    call: int
    entry_point: str
    kind: str
    name: str
    comparison: Comparison

    def __str__(self) -> str:
        when = f"call {self.call} ({self.entry_point})" if self.call else "before the first call"
        return f"{when}: {self.kind} {self.name!r} {self.comparison.problem}"


async def replay(
    asset: AIModelAsset,
    recording: Recording,
    unit: str,
    backing: StorageKind = StorageKind.BYTES,
) -> list[Finding]:
    """Compare every output and state after every call, up to the first call that goes wrong."""
    test = context.current()

    def check(
        number: int, entry: str, kind: str, expected: Mapping[str, Array], actual: Mapping[str, Any]
    ) -> Iterator[Finding]:
        for name in dict.fromkeys([*expected, *actual]):
            if name not in actual:
                comparison = Comparison(f"is missing: the program has {list(actual)}")
            elif name not in expected:
                comparison = Comparison(f"was not expected: PyTorch has {list(expected)}")
            else:
                comparison = compare(
                    expected[name], to_numpy(actual[name]), recording.tolerance, unit
                )
            yield Finding(number, entry, kind, name, comparison)

    async with asset.executable(test.strictness.options(unit)) as model:
        for name in model.function_names:
            fallbacks = model.load_function(name).placement.fallbacks
            test.caveats += [
                f"on {unit}, {f.reason}" for f in fallbacks if f.op == MetalKernel.name
            ]
        given = {k: v for call in reversed(recording.calls) for k, v in call.given_state.items()}
        state = model.make_state(given)
        own = {name: state[name] for name in recording.initial_state if name in state}
        findings = list(check(0, "", "state", recording.initial_state, own))
        for number, call in enumerate(recording.calls, 1):
            if failures(findings):
                break
            state.update({name: NDArray(x, backing) for name, x in call.given_state.items()})
            inputs = {name: NDArray(x, backing) for name, x in call.inputs.items()}
            try:
                outputs = await model.load_function(call.entry_point)(inputs, state)
            except Exception as error:
                error.add_note(f"on the unit {unit}, in call {number} ({call.entry_point})")
                raise
            # A state that the caller has yet to supply has no value to compare.
            in_use = {k: v for k, v in state.items() if k in call.final_state or k not in given}
            findings += check(number, call.entry_point, "output", call.outputs, outputs)
            findings += check(number, call.entry_point, "state", call.final_state, in_use)
    if not findings:
        raise MismatchError("nothing was compared: the program has no outputs and no state")
    return findings


def replay_on(asset: AIModelAsset, recording: Recording, unit: str) -> list[Finding]:
    """`replay`, for callers that are not async."""
    return anyio.run(replay, asset, recording, unit)


def failures(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.comparison.problem]


def require_match(findings: Sequence[Finding], unit: str) -> None:
    __tracebackhide__ = True
    if wrong := failures(findings):
        raise MismatchError("\n".join(f"on {unit}, {finding}" for finding in wrong))
