"""The tensors that persist between calls."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from corelane.errors import InputError
from corelane.ir.dtypes import Array
from corelane.runtime.descriptors import NDArrayDescriptor, list_names
from corelane.runtime.ndarray import NDArray, to_numpy
from corelane.runtime.scheduler import submit


class State(dict[str, NDArray]):
    """Arrays by state name, which each call updates in place. It comes from `make_state`.

    `reset` and `copy` take their turn after the calls already made, and block until then.
    """

    def __init__(self, arrays: Mapping[str, NDArray], initial: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self._initial = initial

    def reset(self) -> None:
        """Return to the values that the state was made with."""

        def restore() -> None:
            for name, array in self.items():
                array.numpy()[...] = self._initial.get(name, 0)
                array._is_spoiled = False

        submit(restore, self.values()).result()

    def copy(self) -> State:
        """An independent state with the same values, to branch from."""

        def duplicate() -> State:
            require_intact(self)
            return State({k: NDArray(v, v.backing) for k, v in self.items()}, self._initial)

        return submit(duplicate, self.values()).result()

    __copy__ = copy


def make_state(
    descriptors: Mapping[str, NDArrayDescriptor],
    stored: Mapping[str, Array],
    given: Mapping[str, object],
) -> State:
    if unknown := [name for name in given if name not in descriptors]:
        raise InputError(f"there is no state {unknown[0]!r}; there are {list_names(descriptors)}")
    initial = {name: stored[name] for name in descriptors if name in stored}
    initial |= {name: np.array(to_numpy(values)) for name, values in given.items()}
    arrays = {}
    for name, descriptor in descriptors.items():
        if name in initial:
            arrays[name] = NDArray(initial[name])
        elif None in descriptor.shape:
            raise InputError(
                f"the state {name!r} is a dynamic {descriptor}: give its first value, "
                f"as in make_state({{{name!r}: array}})"
            )
        else:
            arrays[name] = NDArray.from_descriptor(descriptor)
    return State(arrays, initial)


def require_intact(state: Mapping[str, NDArray]) -> None:
    for name, array in state.items():
        if array._is_spoiled:
            raise InputError(
                f"the state {name!r} is invalid, since a call failed while writing it in place: "
                "call reset() on the state, or make a new one"
            )
