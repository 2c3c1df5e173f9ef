"""Calls of a program on real inputs: making them, and storing them in one file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from corelane.assets.npz import as_declared, read_npz, write_npz
from corelane.errors import AssetError
from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane.runtime import AIModel, NDArray
from corelane.runtime.ndarray import to_numpy
from corelane.runtime.scheduler import run_blocking

_INDEX = "index"


@dataclass(frozen=True)
class Sample:
    """The inputs of one call. It continues from the state that the sample before it left."""

    inputs: Mapping[str, Any]
    """Arrays by name."""

    function: str = "main"
    """The entry point."""

    _: KW_ONLY
    state: Mapping[str, Any] = field(default_factory=dict)
    """States to set before the call."""

    resets_state: bool = False
    """Whether it starts a new sequence, from the program's initial state."""

    def with_arrays(self) -> "Sample":
        """A copy whose tensors are NumPy arrays of its own."""
        inputs, state = (
            {name: np.array(to_numpy(x)) for name, x in group.items()}
            for group in (self.inputs, self.state)
        )
        return replace(self, inputs=inputs, state=state)


def run_samples(
    model: AIModel, samples: Iterable[Sample], extra: Mapping[str, NDArray] | None = None
) -> Iterator[dict[str, Array]]:
    """Each call's outputs. A function also gets those of the `extra` inputs that it takes."""
    state = None
    declared = {
        k: x for n in model.function_names for k, x in model.load_function(n).desc.states.items()
    }
    for sample in samples:
        function = model.load_function(sample.function)
        # Compression may have changed a cache to half precision.
        given = {
            name: x.astype(declared[name].dtype)
            if name in declared
            and x.dtype == dtypes.float32
            and declared[name].dtype in dtypes.HALF
            else x
            for name, x in sample.state.items()
        }
        takes = function.desc.inputs
        inputs = {
            k: as_declared(x, takes[k].dtype) if k in takes else x for k, x in sample.inputs.items()
        }
        inputs |= {name: x for name, x in (extra or {}).items() if name in takes}
        if state is None or sample.resets_state:
            state = model.make_state(given)
        else:
            state.update({name: NDArray(x) for name, x in given.items()})
        outputs = run_blocking(partial(function, inputs, state))
        yield {name: array.numpy() for name, array in outputs.items()}


class _Entry(msgspec.Struct):
    function: str
    resets_state: bool
    inputs: dict[str, str]
    state: dict[str, str]


def save_samples(samples: Sequence[Sample], path: Path) -> None:
    """Write an npz file of numbered arrays, with a JSON index of which call has each."""
    arrays: dict[str, Array] = {}

    def keys(group: Mapping[str, Array]) -> dict[str, str]:
        numbered = {name: str(number) for number, name in enumerate(group, len(arrays))}
        arrays.update({key: group[name] for name, key in numbered.items()})
        return numbered

    index = [_Entry(x.function, x.resets_state, keys(x.inputs), keys(x.state)) for x in samples]
    write_npz({_INDEX: np.frombuffer(msgspec.json.encode(index), np.uint8), **arrays}, path)


def load_samples(path: Path) -> list[Sample]:
    """The inverse of `save_samples`. Any other file raises `AssetError`."""
    arrays = read_npz(path)
    try:
        return [
            Sample(
                {name: arrays[key] for name, key in entry.inputs.items()},
                entry.function,
                state={name: arrays[key] for name, key in entry.state.items()},
                resets_state=entry.resets_state,
            )
            for entry in msgspec.json.decode(arrays[_INDEX].tobytes(), type=list[_Entry])
        ]
    except (KeyError, msgspec.DecodeError):
        raise AssetError(f"{path} is not a file of calibration calls from `corelane fit`") from None
