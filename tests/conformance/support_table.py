"""`--support-table FILE`: what a conformance run found, as a page of op by dtype by unit."""

import textwrap
from collections import Counter, defaultdict
from pathlib import Path

MARKS = {
    "passed": "✓",
    "fell back": "f",
    "partly": "p",
    "refused": "✗",
    "not exported": "e",
    "beyond fp16": "h",
    "wrong": "!",
}

INTRODUCTION = """# Op support

`make conformance` generates this page from the OpInfo samples of PyTorch {torch}.
[Working on corelane](contributing.md#conformance) describes the method. Each cell has one mark per
unit, in the order {units}.

| Mark | Meaning |
|---|---|
| ✓ | Every sample that exports gives PyTorch's answer. |
| f | The same, but for some samples `cpu` or `gpu` falls back to the interpreter. |
| p | Some samples give PyTorch's answer. The others are refused, with the op and source line. |
| ✗ | Every sample is refused, with the op and source line. |
| h | In float16, or on `neural_engine`: some sample needs more range or precision than fp16 has. |
| e | `torch.export` fails on every sample. |
| ! | A wrong answer. |

An empty cell means that PyTorch does not support the op for that dtype. 64-bit dtypes are
converted with `keep_64_bit=True`.
"""


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


class SupportTable:
    def __init__(self, path):
        self.path = Path(path)
        self.statuses = defaultdict(dict)
        self.dynamic = {}

    def pytest_runtest_logreport(self, report):
        found = dict(report.user_properties).get("conformance")
        if found and report.when == "call":
            name, dtype, unit, status = found
            self.statuses[name, dtype][unit] = status
        if found := dict(report.user_properties).get("dynamic"):
            self.dynamic[found[0]] = set(found[1])

    def _dynamic_summary(self):
        exported = {name: x for name, x in self.dynamic.items() if x != {"not exported"}}
        failed = sorted(name for name, x in exported.items() if x - {"passed", "fell back"})
        good = len(exported) - len(failed)
        return (
            f"With every size exported as `Dim.AUTO`, {good} of {len(exported)} float32 ops "
            f"({good / max(len(exported), 1):.1%}) pass on `interpreter`, `cpu` and `gpu`. That is "
            "measured on every sample, at the samples' own sizes. The others "
            f"are {', '.join(f'`{name}`' for name in failed)}."
        )

    def pytest_sessionfinish(self, session):
        import torch

        from corelane.units import all_kinds
        from tests.conformance.samples import DTYPES

        units = [unit for unit in all_kinds() if any(unit in x for x in self.statuses.values())]
        lines = [INTRODUCTION.format(torch=torch.__version__.split("+")[0], units=", ".join(units))]
        lines += ["## Summary", "", "Of the ops that export:", ""]
        lines += [
            row(
                "dtype",
                "unit",
                "ops",
                "pass every sample",
                "refused",
                "beyond fp16",
                "wrong",
            ),
            row(*["---"] * 7),
        ]
        for dtype in DTYPES:
            for unit in units:
                cells = [by_unit for (n, d), by_unit in self.statuses.items() if d == dtype]
                count = Counter(cell.get(unit, "not exported") for cell in cells)
                total, good = (
                    count.total() - count["not exported"],
                    count["passed"] + count["fell back"],
                )
                share = f"{good} ({good / max(total, 1):.1%})"
                refused = count["partly"] + count["refused"]
                lines.append(
                    row(
                        dtype,
                        unit,
                        total,
                        share,
                        refused,
                        count["beyond fp16"],
                        count["wrong"],
                    )
                )
        lines += ["", textwrap.fill(self._dynamic_summary(), 110)]
        lines += ["", "## By op", "", row("op", *DTYPES), row(*["---"] * (len(DTYPES) + 1))]
        for name in sorted({name for name, _ in self.statuses}, key=str.lower):
            cells = (self.statuses.get((name, dtype), {}) for dtype in DTYPES)
            lines.append(
                row(
                    f"`{name}`",
                    *("".join(MARKS[cell[u]] for u in units if u in cell) for cell in cells),
                )
            )
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")
