"""Run calls in PyTorch and on a unit, and decide whether a difference is the unit's fault."""

import copy
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import cast

import torch
from torch.utils._pytree import tree_map_only

from corelane.errors import CorelaneError, InputError
from corelane.ir.dtypes import DType
from corelane.ir.types import TensorType, spec_of
from corelane.runtime import AIModel
from corelane.units import load_unit
from corelane_testing.compare.comparison import is_all_nan
from corelane_testing.compare.rules import FP16_UNIT
from corelane_testing.generate.modules.bounded_loops import BoundedLoops
from corelane_testing.generate.modules.estimates import Estimates
from corelane_testing.generate.modules.float64_run import InFloat64, widen
from corelane_testing.generate.modules.unspecified import FATAL
from corelane_testing.generate.rounding import (
    SetAside,
    Tensors,
    Verdict,
    Wrong,
    beyond_rounding,
    coarsest,
    error_of,
    first_problem,
    results_of,
)
from corelane_testing.recording.eager import EagerCall, Recorder
from corelane_testing.recording.findings import describe_call
from corelane_testing.recording.recording import RecordedCall, Recording
from corelane_testing.recording.replay import Replay
from corelane_testing.sources.source import as_arguments, clone_tensors
from corelane_testing.validate.calls import Call
from corelane_testing.validate.op_test import OpTest
from corelane_torch.fx_nodes import all_nodes

REFUSED_INPUT = SetAside("the program refuses the input")

_REFUSALS = "a check at ", "does not fit in", "integer division overflows"
"""Errors with which a program refuses values on purpose."""

_LOOP = re.compile("while_loop")


class Judge(OpTest):
    """An op test that is converted and loaded once, and then judges any number of other calls."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._replays_by_unit: dict[str, Replay] = {}
        self._logged: set[tuple[str, str]] = set()

    def verdict(self, calls: Sequence[Call], unit: str) -> Verdict:
        """Make the calls from the initial state, up to the first that PyTorch refuses."""
        if self._has_op(FATAL) and (unspecified := self._unspecified(calls)):
            return unspecified
        if (expected := self._record(calls)) is None:
            return SetAside("a loop does not end in PyTorch")
        if not expected:
            return SetAside("PyTorch raises an error")
        replay = replace(self._loaded(unit), recording=replace(self.recording, calls=expected))
        error = None
        try:
            replay.run()
        except CorelaneError as raised:
            error = raised
        if replay.results and (key := (unit, calls[0].entry_point)) not in self._logged:
            self._logged.add(key)
            self._log.add(replay)
        for number, actual in replay.results.items():
            wanted = results_of(expected[number - 1])
            got = {k: x for k, x in results_of(actual).items() if k in wanted or k[0] == "output"}
            if first_problem(wanted, got, self._tolerance, unit):
                return self._judge_mismatch(calls[:number], expected[:number], got, unit)
        if error:
            number = len(replay.results) + 1
            return self._judge_error(error, calls[:number], expected[number - 1], unit)
        results = [x for call in expected for x in results_of(call).values()]
        return SetAside("PyTorch gives only NaN") if all(map(is_all_nan, results)) else None

    def _record(self, calls: Sequence[Call]) -> list[RecordedCall] | None:
        """PyTorch's results in the model's own dtypes, or `None` if a loop does not end."""
        loops = BoundedLoops() if self._has_op(_LOOP) else None
        recorded = _record(self._recorder, calls, loops)
        return None if loops and loops.was_stopped else recorded

    def _judge_error(
        self, error: CorelaneError, calls: Sequence[Call], call: RecordedCall, unit: str
    ) -> Verdict:
        if isinstance(error, InputError) or any(text in str(error) for text in _REFUSALS):
            return REFUSED_INPUT
        if any(x.size == 0 for x in (*call.inputs.values(), *call.given_state.values())):
            return SetAside("the unit refuses an empty input")
        if unspecified := self._unspecified(calls):
            return unspecified
        when = describe_call(len(calls), call.entry_point, "")
        return Wrong(f"on {unit}, {when}: {error}", type(error).__name__, len(calls))

    def _unspecified(self, calls: Sequence[Call]) -> SetAside | None:
        self._in_float64(calls, run := InFloat64(self._coarsest))
        return SetAside(run.unspecified) if run.unspecified else None

    def _judge_mismatch(
        self, calls: Sequence[Call], expected: Sequence[RecordedCall], actual: Tensors, unit: str
    ) -> Verdict:
        wanted, run = results_of(expected[-1]), InFloat64(self._coarsest)
        precise = self._in_float64(calls, run)
        if run.unspecified:
            return SetAside(run.unspecified)
        if unit == FP16_UNIT and run.peak > torch.finfo(torch.float16).max:
            return SetAside("a value is too large for fp16")
        estimates = Estimates(calls, expected, self._coarsest, self._record, self._in_float64)
        if precise is None:
            best, errors = wanted, estimates.from_inputs()
        else:
            own = {key: error_of(x, precise[key]) for key, x in wanted.items()}
            if not beyond_rounding(wanted, actual, precise, [own], self._tolerance, unit):
                return SetAside("PyTorch is no closer to its float64 result")
            best, errors = (
                precise,
                estimates.from_every_op(actual, own, coarsest(self._dtypes, unit)),
            )
        problem = beyond_rounding(wanted, actual, best, errors, self._tolerance, unit)
        if not problem:
            return SetAside("rounding explains the difference")
        when = describe_call(len(calls), expected[-1].entry_point, "")
        return Wrong(f"on {unit}, {when}: {problem}", call=len(calls))

    def _in_float64(self, calls: Sequence[Call], mode: InFloat64) -> Tensors | None:
        """The results of the last call, or `None` if the model does not run in float64."""

        def rounded(x: torch.Tensor) -> torch.Tensor:
            return mode.perturb(widen(x))

        wide = [replace(c, inputs=tree_map_only(torch.Tensor, rounded, c.inputs)) for c in calls]
        recorded = _record(self._wide_recorder, wide, mode)
        return results_of(recorded[-1]) if len(recorded) == len(calls) else None

    def close(self) -> None:
        """Free the program on the units that it was loaded on."""
        while self._replays_by_unit:
            if model := self._replays_by_unit.popitem()[1].model:
                model.close()

    @cached_property
    def recording(self) -> Recording:
        """The test's options, without any call."""
        return self._with_options(Recording([], {}))

    def _loaded(self, unit: str) -> Replay:
        if unit not in self._replays_by_unit:
            asset = self.convert().asset or self.save().asset
            assert asset is not None
            replay = replace(self._replay(asset, unit, keep_results=True), compare=False)
            replay.model = AIModel(asset.module, load_unit(unit), replay.options)
            self._replays_by_unit[unit] = replay
        return self._replays_by_unit[unit]

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self._converter, self.program, self._modules)

    @cached_property
    def _wide_recorder(self) -> Recorder:
        modules = {name: x.double() for name, x in copy.deepcopy(self._modules).items()}
        return Recorder(self._converter, self.program, modules)

    @property
    def needs_checked_inputs(self) -> bool:
        """Whether PyTorch may crash or hang on an input that `verdict` would set aside."""
        return self._has_op(FATAL) or self._has_op(_LOOP)

    def _has_op(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self._op_names))

    @cached_property
    def _op_names(self) -> str:
        nodes = (node for x in self.exported.values() for node in all_nodes(x.graph_module))
        return " ".join({str(node.target) for node in nodes if node.op == "call_function"})

    @cached_property
    def _coarsest(self) -> torch.dtype:
        return cast(torch.dtype, getattr(torch, coarsest(self._dtypes, "").name))

    @cached_property
    def _dtypes(self) -> set[DType]:
        values = (v for op in self.program.module.walk() for v in (*op.operands, *op.results))
        return {spec_of(value).dtype for value in values if isinstance(value.type, TensorType)}


def _record(
    recorder: Recorder, calls: Sequence[Call], mode: BoundedLoops | None = None
) -> list[RecordedCall]:
    """PyTorch's results from the initial state, for the calls before the first that raises."""
    first, *rest = (EagerCall(c.entry_point, *as_arguments(clone_tensors(c.inputs))) for c in calls)
    recorded: list[RecordedCall] = []
    with suppress(Exception), mode or nullcontext():
        if start := recorder.try_from_initial_state(first):
            recorded.append(start)
            recorded.extend(islice(recorder.run(rest), len(rest)))
    return recorded
