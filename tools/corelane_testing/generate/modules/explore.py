"""`explore`: test a model on generated sizes, dtypes, layouts, values and sequences of calls."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import torch

from corelane.errors import CorelaneError, InputError
from corelane_testing.compare.comparison import MismatchError
from corelane_testing.compare.rules import require_limits
from corelane_testing.generate.modules import variants
from corelane_testing.generate.modules.inputs import InputBuilder, resolve_domains
from corelane_testing.generate.modules.judge import REFUSED_INPUT
from corelane_testing.generate.modules.pasted_test import write_test
from corelane_testing.generate.modules.search import Search
from corelane_testing.generate.modules.shrinking import Shrinker
from corelane_testing.generate.modules.tensors import Example, map_tensors
from corelane_testing.generate.modules.variants import Refusal, Variant
from corelane_testing.generate.rounding import SetAside, Verdict, Wrong
from corelane_testing.generate.values import Domain
from corelane_testing.sources.call_sites import find_call_site
from corelane_testing.validate.calls import Call, Inputs
from corelane_testing.validate.defaults import published_defaults
from corelane_testing.validate.op_test import OpTest

_TURN = 24
"""How many examples of one kind are tried before the next kind has its turn."""

_CALL_OPTIONS = "calls", "num_calls", "dynamic_shapes"


@dataclass
class Exploration:
    """What `explore` tried. `str` gives a summary."""

    compared: Counter[str] = field(default_factory=Counter)
    """The number of examples that matched PyTorch, by variant, such as "float16"."""

    set_aside: Counter[str] = field(default_factory=Counter)
    """The number of examples that could show neither a pass nor a fault, by reason."""

    refused: dict[str, str] = field(default_factory=dict)
    """The variants that PyTorch or the converter does not take, with the error."""

    ran_out_of_time: bool = False
    """Whether `seconds` ended the search before it had tried all of its examples."""

    def __str__(self) -> str:
        text = f"{self.compared.total()} examples matched, {self.set_aside.total()} set aside"
        reasons = [f"{count}: {reason}" for reason, count in self.set_aside.most_common()]
        text += f" ({'; '.join(reasons)})" if reasons else ""
        text += f"; not converted: {', '.join(self.refused)}" if self.refused else ""
        return text + ("; stopped at the time limit" if self.ran_out_of_time else "")


def explore(
    model: Any,
    inputs: Inputs | None = None,
    *,
    domains: Mapping[Any, Domain] | None = None,
    dtypes: Sequence[torch.dtype] | None = None,
    examples: int = 200,
    seconds: float | None = 10,
    seed: int = 0,
    **options: Any,
) -> Exploration:
    """Compare a model with PyTorch on inputs that are generated from one example.

    `model`, `inputs` and `options` are as for `OpTest`. `domains` narrows the values of inputs, by
    name or position. `dtypes` lists the other dtypes to try, by default the usual ones of the
    example's kind. A fixed sweep of edge cases is followed by `examples` random ones. On each unit,
    the search stops after `seconds`, and shrinking gets as long again. `None` sets no limit.

    A fault raises `MismatchError`, with the smallest example that shows it, as a test to paste.
    The error's attribute `test` is that `OpTest`.
    """
    __tracebackhide__ = True
    require_limits(seconds=seconds)
    for name, number in (("examples", examples), ("seed", seed)):
        if type(number) is not int or number < 0:
            raise InputError(f"{name} must be an integer, at least 0; got {number!r}")
    if model is None or "coreai_program" in options:
        raise TypeError("explore needs a model, whose results in PyTorch are the reference")
    if dtypes is not None and not all(isinstance(dtype, torch.dtype) for dtype in dtypes):
        raise InputError(f"dtypes must be a list of torch's dtypes, got {dtypes!r}")
    test = OpTest(model, {} if inputs is None else inputs, **options)
    calls, units = test._calls, test._units
    firsts = {call.entry_point: call for call in reversed(calls)}
    shared = {name: value for name, value in options.items() if name not in _CALL_OPTIONS}
    given = Variant("as given", model, dict(reversed(firsts.items())), shared)
    resolved, judge = resolve_domains(given, domains or {}), given.convert_as_given()
    retyped = list(variants.other_dtypes(given, dtypes))
    reshaped = [*variants.broadcasts(given), *variants.other_layouts(given)]
    own = Example([call for call in calls if not call.export_only], given.has_declared_sizes)

    report, limit = Exploration(), math.inf if seconds is None else seconds
    with ExitStack() as stack:
        for variant in (given, *retyped, *reshaped):
            stack.callback(variant.close)
        for unit in units:
            if judge.verdict(own.calls, unit) is REFUSED_INPUT:
                test.run(unit)  # Raises the error: only a generated input may be refused.
            builder = InputBuilder(resolved, judge, unit)
            search = partial(Search, builder=builder, seed=seed)
            plan = _plan(search(given), [*map(search, retyped)], [*map(search, reshaped)], examples)
            run = _Run(builder, report, limit)
            if failure := run.find(chain([(given, own)], plan)):
                raise run.explain(*failure)
    published_defaults().log.caveats.append(f"explore: {report}")
    return report


def _plan(
    given: Search, retyped: Sequence[Search], reshaped: Sequence[Search], examples: int
) -> Iterator[tuple[Variant, Example]]:
    """Every example, in an order that covers each kind of fault early, in case time runs out."""

    def labelled(search: Search, found: Iterator[Example]) -> Iterator[tuple[Variant, Example]]:
        return ((search.variant, example) for example in found)

    def random(search: Search, share: int) -> Iterator[tuple[Variant, Example]]:
        return labelled(search, islice(search.combinations(), share))

    own = given.values(), given.sequences(), given.sizes(), given.static_sizes()
    sweeps = [labelled(given, sweep) for sweep in own]
    sweeps += [labelled(search, search.ordinary_values()) for search in reshaped]
    sweeps += [labelled(s, sweep) for s in retyped for sweep in (s.values(), s.sizes())]
    share = examples // (2 * len(retyped)) if retyped else 0
    randoms = [random(given, examples - share * len(retyped)), *(random(s, share) for s in retyped)]
    for streams in (deque(sweeps), deque(randoms)):
        while streams:
            taken = 0
            for taken, item in enumerate(islice(streams[0], _TURN), 1):  # noqa: B007
                yield item
            streams.rotate(-1) if taken == _TURN else streams.popleft()


@dataclass
class _Run:
    """The search on one unit."""

    builder: InputBuilder
    report: Exploration
    seconds: float

    def check(self, variant: Variant, example: Example) -> Verdict | Refusal:
        example = self.builder.finish(example)
        judge = variant.judge(example)
        return (
            judge if isinstance(judge, Refusal) else judge.verdict(example.calls, self.builder.unit)
        )

    def find(
        self, plan: Iterator[tuple[Variant, Example]]
    ) -> tuple[Variant, Example, Wrong] | None:
        report, deadline = self.report, time.monotonic() + self.seconds
        before = report.compared.total()
        for variant, example in plan:
            match verdict := self.check(variant, example):
                case Wrong():
                    return variant, example, verdict
                case SetAside(reason):
                    report.set_aside[reason] += 1
                case Refusal(reason):
                    is_resized = bool(report.compared[variant.label]) or variant.label == "as given"
                    report.refused["some sizes" if is_resized else variant.label] = reason
                case None:
                    report.compared[variant.label] += 1
            if time.monotonic() > deadline:
                report.ran_out_of_time = True
                break
        if report.compared.total() == before:
            raise MismatchError(f"nothing was compared on {self.builder.unit}: {report}")
        return None

    def explain(self, variant: Variant, example: Example, wrong: Wrong) -> MismatchError:
        """Shrink a failure, and return the error to raise for it."""

        def check(candidate: Example) -> Verdict:
            verdict = self.check(variant, candidate)
            return None if isinstance(verdict, Refusal) else verdict

        deadline = time.monotonic() + self.seconds
        (shrinker := Shrinker(variant, self.builder, check, example, wrong, deadline)).run()
        calls = _calls_of_test(variant, self.builder.finish(shrinker.example))
        options = {"unit": self.builder.unit, "other_sizes": False, "allow_all_nan": True}
        text = write_test(find_call_site(), calls, variant.dtype, variant.options, options)
        error = MismatchError(
            f"{shrinker.wrong.problem}\n\nFound in the variant {variant.label!r}, after "
            f"{self.report}. This test shows it:\n\n{text}\n"
        )
        error.test = test = OpTest(variant.model, calls=calls, **{**variant.options, **options})
        try:
            test.assert_matches_eager()
        except (MismatchError, CorelaneError) as plain:
            published_defaults().log.replace_error(plain, error)
        return error


def _calls_of_test(variant: Variant, example: Example) -> list[Call]:
    """The example's calls, after those that are needed to export the same program."""
    made = [replace(call, dynamic_shapes=None) for call in example.calls]
    called = set() if example.is_dynamic else {call.entry_point for call in made}
    exported = variant.dynamic_examples if example.is_dynamic else variant.examples.values()
    others = [map_tensors(c, torch.ones_like) for c in exported if c.entry_point not in called]
    return [*(replace(call, export_only=True) for call in others), *made]
