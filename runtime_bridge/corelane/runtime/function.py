"""One entry point of a loaded model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from corelane.errors import ExecutionError
from corelane.ir.dtypes import Array
from corelane.runtime import arguments
from corelane.runtime.descriptors import InferenceFunctionDescriptor
from corelane.runtime.ndarray import NDArray
from corelane.runtime.scheduler import run_in_thread
from corelane.runtime.state import State, make_state, require_intact
from corelane.units.base import Call, Executable, Placement

if TYPE_CHECKING:
    from corelane.runtime.model import AIModel


class InferenceFunction:
    """An async callable. It comes from `AIModel.load_function`."""

    def __init__(self, model: AIModel, desc: InferenceFunctionDescriptor) -> None:
        self._model = model
        self.desc = desc
        """Its signature."""
        self.placement: Placement = model._executable(desc.name).placement
        """The device that runs it, and the ops that fell back to the interpreter."""

    def make_state(self, initial: Mapping[str, Any] | None = None) -> State:
        """This function's states at their initial values, or at those in `initial`."""
        return make_state(self.desc._states, self._model._initial_state, initial or {})

    async def __call__(
        self,
        inputs: Mapping[str, Any] | None = None,
        state: Mapping[str, NDArray] | None = None,
    ) -> dict[str, NDArray]:
        """Run once on a worker thread, update `state` in place, and return the outputs by name.

        Calls that share a state run one after another, in the order they were made. A cancelled
        call has either not begun or has finished. Inputs must not change until it returns.
        """
        executable = self._model._executable(self.desc.name)
        given = {} if state is None else state
        states = arguments.select_states(self.desc, given, self._model._states)
        arrays = arguments.select_inputs(self.desc, {} if inputs is None else inputs)
        call = Call()

        def stop_loops() -> None:
            call.cancelled = True

        outputs = await run_in_thread(
            lambda: self._run(executable, call, states, arrays), states.values(), stop_loops
        )
        return dict(zip(self.desc._outputs, map(NDArray._wrap, outputs), strict=True))

    def _run(
        self, executable: Executable, call: Call, states: dict[str, NDArray], inputs: list[Array]
    ) -> list[Array]:
        require_intact(states)
        held = [state._array for state in states.values()]
        # An input that is, or is a view of, a state must not see the call's writes.
        owners = set(map(id, held))
        inputs = [np.array(x) if not owners.isdisjoint((id(x), id(x.base))) else x for x in inputs]
        conformed = arguments.conform(self.desc, [*held, *inputs])
        working, inputs = conformed[: len(held)], conformed[len(held) :]
        try:
            outputs = executable.run(call, working, inputs)
        except BaseException as error:
            overwritten = set(map(id, call.overwritten))
            for state in states.values():
                state._is_spoiled = id(state._array) in overwritten
            if isinstance(error, MemoryError):
                raise ExecutionError(f"{self.desc.name} ran out of memory: {error}") from None
            raise
        for original, narrowed in zip(held, working, strict=True):
            if narrowed is not original:
                original[...] = narrowed
        return outputs

    def __repr__(self) -> str:
        return f"<InferenceFunction {self.desc} on {self.placement.unit}>"
