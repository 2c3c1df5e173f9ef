"""The calls that an op test makes, and their expected results if the test supplies those."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from corelane import AIProgram
from corelane_testing.recording.eager import name_outputs, snapshot
from corelane_testing.recording.recording import RecordedCall

Inputs = Mapping[str, Any] | tuple[Any, ...]


@dataclass(frozen=True)
class Call:
    """One call in an op test. All the calls of a test share one state."""

    inputs: Inputs
    """A dict of keyword arguments, or a tuple of positional ones."""

    _: KW_ONLY
    entry_point: str = "main"
    """A method of the model, where "main" is `forward`, or a key if the model is a dict."""

    dynamic_shapes: Any = None
    """An entry point is exported once: with its first call's inputs, and any call's shapes."""

    torch_out: Any = None
    """The expected results, which are needed only with `coreai_program`."""

    export_only: bool = False
    """Export with these inputs, but do not make the call. Export fixes a size that is 0 or 1."""


def list_calls(
    first: Call, repeats: int, others: Sequence[Call | Inputs], dynamic_shapes: Any
) -> list[Call]:
    """Combine a test's options into one list of calls, with copies of the input tensors."""
    if type(repeats) is not int or repeats < 1:
        raise ValueError(f"num_calls must be at least 1, got {repeats!r}")
    calls = [first, *(call if isinstance(call, Call) else Call(call) for call in others)]
    for call in calls:
        if not isinstance(call.inputs, Mapping | tuple):
            kind = type(call.inputs).__name__
            raise TypeError(f"inputs must be a dict of names or a tuple, got {kind}")
    has_first = bool(first.inputs) or first.torch_out is not None or not others
    if repeats > 1 and not has_first:
        raise TypeError("num_calls repeats the keyword inputs; repeat the entries of calls instead")
    calls = [first] * (repeats if has_first else 0) + calls[1:]

    # A tensor that several calls share stays shared, since the model may use it as a state.
    clones: dict[int, torch.Tensor] = {}

    def clone(x: torch.Tensor) -> torch.Tensor:
        return clones.setdefault(id(x), x.detach().clone())

    def with_clones(call: Call) -> Call:
        inputs = call.inputs if isinstance(call.inputs, tuple) else dict(call.inputs)
        return replace(call, inputs=tree_map_only(torch.Tensor, clone, inputs))

    return _with_dynamic_shapes(list(map(with_clones, calls)), dynamic_shapes)


def _with_dynamic_shapes(calls: list[Call], default: Any) -> list[Call]:
    """An entry point is exported once, so its calls must agree on its dynamic shapes."""
    declared: dict[str, Any] = {}
    for number, call in enumerate(calls, 1):
        own = call.dynamic_shapes
        if own is not None and declared.setdefault(call.entry_point, own) != own:
            raise TypeError(
                f"call {number} has other dynamic_shapes than an earlier call of "
                f"{call.entry_point!r}, which is exported once"
            )
    is_overridden = all(call.entry_point in declared for call in calls)
    if default is not None and is_overridden and default not in declared.values():
        raise TypeError("dynamic_shapes has no effect, as each entry point has its own")
    return [replace(c, dynamic_shapes=declared.get(c.entry_point, default)) for c in calls]


def given_results(program: AIProgram, calls: Sequence[Call]) -> list[RecordedCall]:
    """The calls with their `torch_out` as the expected results, for a test without a model."""
    recorded, seen, functions = [], set[int](), program.functions
    states = dict.fromkeys(name for desc in functions.values() for name in desc.state_names)
    for call in calls:
        if call.torch_out is None:
            raise TypeError("coreai_program needs torch_out, the outputs to compare with")
        if not isinstance(call.inputs, Mapping):
            raise TypeError("with coreai_program, inputs must be a dict of names")
        if call.entry_point not in functions:
            raise TypeError(f"the program has no {call.entry_point!r}; it has {list(functions)}")
        if isinstance(call.torch_out, Mapping):
            expected = {name: snapshot(value) for name, value in call.torch_out.items()}
        else:
            names = functions[call.entry_point].output_names
            expected = name_outputs(names, tree_leaves(call.torch_out))
        if missing := [name for name in states if name not in expected]:
            raise TypeError(f"torch_out must be a dict that also gives the final states {missing}")
        arrays = {name: snapshot(value) for name, value in call.inputs.items()}
        recorded.append(
            RecordedCall(
                call.entry_point,
                {name: x for name, x in arrays.items() if name not in states},
                {name: x for name, x in expected.items() if name not in states},
                {name: expected[name] for name in states},
                {k: x for k, x in arrays.items() if k in states and id(call.inputs[k]) not in seen},
            )
        )
        seen.update(map(id, call.inputs.values()))
    return recorded
