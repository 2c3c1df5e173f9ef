"""Divide the calls into those that calibrate, those that guide the search, and those held out."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from corelane.compression.samples import Sample
from corelane.errors import InputError
from corelane.runtime import InferenceFunctionDescriptor

_SHARE = 0.2
"""Of the calls that validate, and again of those that are held out."""


@dataclass
class Part:
    """Calls to make in order. Some only lead up to the state that later ones need."""

    samples: list[Sample] = field(default_factory=list)
    is_judged: list[bool] = field(default_factory=list)

    def __add__(self, other: "Part") -> "Part":
        return Part(self.samples + other.samples, self.is_judged + other.is_judged)

    def add(self, sequence: Sequence[Sample], first_judged: int = 0) -> None:
        judged = {sample.function for sample in sequence[first_judged:]}
        self.samples += sequence
        # A function that only starts a sequence, as a prefill does, has no later call to judge.
        self.is_judged += [
            index >= first_judged or sample.function not in judged
            for index, sample in enumerate(sequence)
        ]


@dataclass(frozen=True)
class Split:
    calibration: Part = field(default_factory=Part)
    validation: Part = field(default_factory=Part)
    held_out: Part = field(default_factory=Part)


def split_calls(
    functions: Mapping[str, InferenceFunctionDescriptor],
    samples: Sequence[Sample],
    held_out: Sequence[Sample] = (),
) -> Split:
    """Whole sequences go to one part each. If there are too few, each is cut by time."""
    split, has_state = Split(), any(function.states for function in functions.values())
    _require_every_function(functions, samples, "no call")
    sequences = _sequences(samples, has_state)
    if held_out:
        _require_every_function(functions, held_out, "no held-out call")
        for key, sequence in _sequences(held_out, has_state).items():
            if key in sequences:
                raise InputError("a held-out call has the same inputs as a call to search with")
            split.held_out.add(sequence)
    kinds = defaultdict(list)
    for sequence in sequences.values():
        kinds[frozenset(sample.function for sample in sequence)].append(sequence)
    for alike in kinds.values():
        if len(alike) < 3 and min(map(len, alike)) > len(alike):
            for sequence in alike:
                _divide_by_time(sequence, split, holds_out=not held_out)
        else:
            _divide_whole(alike, split, holds_out=not held_out)
    return split


def _bounds(count: int, holds_out: bool) -> tuple[int, int, int]:
    """Where calibration ends, and where validation starts and ends. With few, the two overlap."""
    share = max(1, round(count * _SHARE))
    end = count - share * holds_out
    return max(1, end - share), end - share, end


def _divide_whole(sequences: list[list[Sample]], split: Split, *, holds_out: bool) -> None:
    if holds_out and len(sequences) < 2:
        raise InputError(
            f"{sequences[0][0].function!r} needs at least 2 calls with different inputs, so that "
            "one can be held out. About 20 or more give a result to trust"
        )
    # Not shuffled: neighbours, such as frames of one video, would end up on both sides.
    calibrated, start, end = _bounds(len(sequences), holds_out)
    for part, chosen in (
        (split.calibration, sequences[:calibrated]),
        (split.validation, sequences[start:end]),
        (split.held_out, sequences[end:]),
    ):
        for sequence in chosen:
            part.add(sequence)


def _divide_by_time(sequence: list[Sample], split: Split, *, holds_out: bool) -> None:
    calibrated, start, end = _bounds(len(sequence), holds_out)
    split.calibration.add(sequence[:calibrated])
    split.validation.add(sequence[:end], start)
    if holds_out:
        split.held_out.add(sequence, end)


def _sequences(samples: Sequence[Sample], has_state: bool) -> dict[str, list[Sample]]:
    """By digest, so that a repeat counts once. Without state, each call is a sequence."""
    sequences: list[list[Sample]] = []
    for sample in samples:
        if sample.resets_state or not (sequences and has_state):
            sequences.append([replace(sample, resets_state=True)])
        else:
            sequences[-1].append(sample)
    return {digest_of_calls(sequence): sequence for sequence in sequences}


def digest_of_calls(samples: Iterable[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        arrays = sorted({**sample.state, **sample.inputs}.items())
        specs = [(name, x.shape, x.dtype.name) for name, x in arrays]
        digest.update(repr((sample.function, sample.resets_state, specs)).encode())
        for _, x in arrays:
            digest.update(x.tobytes())
    return digest.hexdigest()


def _require_every_function(
    functions: Mapping[str, object], samples: Sequence[Sample], lack: str
) -> None:
    called = {sample.function for sample in samples}
    if unknown := sorted(called - functions.keys()):
        raise InputError(f"the program has no function {unknown[0]!r}; it has {list(functions)}")
    if missing := [name for name in functions if name not in called]:
        raise InputError(f"there is {lack} of {missing[0]!r}, so its accuracy cannot be judged")
