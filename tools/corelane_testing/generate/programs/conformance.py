"""The conformance suite: run generated programs on units, passes and formats."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from corelane.errors import InputError
from corelane_testing.generate.coverage import Use
from corelane_testing.generate.programs.checks import REFUSED, UNCHANGED, Check
from corelane_testing.generate.programs.generator import NAMES, generate
from corelane_testing.generate.programs.reduction import Reduction
from corelane_testing.generate.rounding import SetAside, Wrong
from corelane_testing.reports.report import Report
from corelane_testing.reports.tables import Table

_OUTCOMES = "matched", UNCHANGED, "set aside", REFUSED, "wrong"


@dataclass(frozen=True)
class Fault:
    """A failing program, reduced."""

    seed: int
    reduced: Reduction

    @property
    def summary(self) -> str:
        """The ops that are left, with their dtypes. Faults that agree in this are reported once."""
        return ", ".join(str(Use.of(op)) for op in self.reduced.case.ops)


@dataclass
class Conformance:
    """The results of running generated programs on some checks."""

    checks: Sequence[Check]
    names: Sequence[str] = NAMES
    """The ops to make programs of."""

    counts: Counter[tuple[Check, str]] = field(init=False, default_factory=Counter)
    faults: dict[tuple[Check, str], Fault] = field(init=False, default_factory=dict)
    refusals: dict[Check, str] = field(init=False, default_factory=dict)
    """The first refusal of each check."""

    programs: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        if unknown := [name for name in self.names if name not in NAMES]:
            raise InputError(f"there is no op {unknown[0]!r}; the ops are {', '.join(NAMES)}")

    def run(
        self, seeds: range, seconds: float = math.inf, on_seed: Callable[[int], object] = int
    ) -> "Conformance":
        """Check the program of each seed, until they run out or the time does."""
        deadline = time.monotonic() + seconds
        for seed in seeds:
            on_seed(seed)
            self.programs += 1
            case = generate(seed, self.names)
            for check in self.checks if case.graph.returned else ():
                match verdict := check.verdict(case):
                    case Wrong():
                        fault = Fault(seed, Reduction(case, verdict, check).run())
                        self.faults.setdefault((check, fault.summary), fault)
                        self.counts[check, "wrong"] += 1
                    case SetAside(reason) if reason.startswith(REFUSED):
                        self.refusals.setdefault(check, reason)
                        self.counts[check, REFUSED] += 1
                    case SetAside(reason) if reason == UNCHANGED:
                        self.counts[check, UNCHANGED] += 1
                    case _:
                        self.counts[check, "set aside" if verdict else "matched"] += 1
            if time.monotonic() > deadline:
                break
        return self

    def report(self, folder: Path | None = None) -> Report:
        """The counts and the faults. With a folder, each fault is saved in it as a fixture."""
        faults = []
        for (check, summary), fault in self.faults.items():
            if folder:
                name = re.sub(r"\W+", "-", f"{check} {fault.seed}")
                check.save(fault.reduced.case, folder / name)
            problem = fault.reduced.wrong.problem.partition("\n")[0]
            faults.append([str(check), fault.seed, summary, problem])
        totals = [[str(c), *(self.counts[c, x] for x in _OUTCOMES)] for c in self.checks]

        found = "1 fault" if len(faults) == 1 else f"{len(faults) or 'no'} faults"
        parts = [f"{self.programs} programs, {found}"]
        parts += [f"reduced and saved in {folder}"] if faults and folder else []
        for check in (idle := [check for check in self.checks if not self._was_tested(check)]):
            why = self.refusals.get(check, "every program was set aside")
            parts.append(f"nothing was compared for the {check}: {why}")
        tables = [
            Table("Faults", ["check", "seed", "ops", "problem"], faults),
            Table("Programs", ["check", *_OUTCOMES], totals),
        ]
        return Report("Conformance", not (faults or idle), "; ".join(parts), tables=tables)

    def _was_tested(self, check: Check) -> bool:
        return any(self.counts[check, outcome] for outcome in ("matched", UNCHANGED, "wrong"))
