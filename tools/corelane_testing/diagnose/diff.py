"""How two assets differ: in their signatures, their op counts and their structure."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane import AIModelAsset, AIProgram
from corelane.ir import ops
from corelane.ir.dtypes import Array, numbers, raw_bytes
from corelane.ir.header import Header
from corelane.ir.location import location_of
from corelane.ir.module import Module, ops_of
from corelane.metrics.distance import measure
from corelane.summary import ANNOTATIONS, format_shape, summarize
from corelane_testing.recording.fixture_paths import ASSET_FILE
from corelane_testing.reports.report import Report
from corelane_testing.reports.tables import Measurement, Table

Comparable = str | os.PathLike[str] | AIProgram

_MAX_CHANGES = 50


def diff(a: Comparable, b: Comparable) -> Report:
    """Compare the signatures, op counts, structure, weights and metadata of two programs.

    Each may be an `AIProgram`, or the path of an asset or a fixture. Source locations are ignored.
    The report passes if there is no difference.
    """
    modules = _load(a), _load(b)
    first, second = (summarize(module)["functions"] for module in modules)
    signatures, counts, changes = [], [], []
    for name in dict.fromkeys([*first, *second]):
        if name not in first or name not in second:
            presence = ["present" if name in side else "" for side in (first, second)]
            signatures.append([name, "function", *presence])
            continue
        old, new = (module.graphs[name].header for module in modules)
        signatures += _differing_rows(
            name, _signature(first[name], old), _signature(second[name], new), ""
        )
        counts += _differing_rows(name, first[name]["ops"], second[name]["ops"], 0)
        changes += [[name, *row] for row in _changes(*(_Structure(m, name) for m in modules))]
    arrays = list(_changed_arrays(*modules))
    about_a, about_b = (module.annotations.metadata for module in modules)
    metadata = [row[1:] for row in _differing_rows("", about_a, about_b, "")]

    shown = "Structure" if len(changes) <= _MAX_CHANGES else f"Structure, the first {_MAX_CHANGES}"
    found: dict[str, list[Any]] = {
        "signatures": signatures,
        "op_counts": counts,
        "structure": changes,
        "weights": arrays,
        "metadata": metadata,
    }
    kinds = [kind.replace("_", " ") for kind, rows in found.items() if rows]
    return Report(
        f"diff {' '.join('a program' if isinstance(x, AIProgram) else str(x) for x in (a, b))}",
        not kinds,
        f"A and B differ in {', '.join(kinds)}" if kinds else "A and B are the same program",
        {f"changes_in_{kind}": len(rows) for kind, rows in found.items() if rows},
        arrays,
        [
            Table("Signatures", ["function", "of", "A", "B"], signatures),
            Table("Op counts", ["function", "op", "A", "B"], counts),
            Table(shown, ["function", "only in", "op", "source"], changes[:_MAX_CHANGES]),
            Table("Metadata", ["key", "A", "B"], metadata),
        ],
    )


def _load(given: Comparable) -> Module:
    if isinstance(given, AIProgram):
        return given.module
    inner = Path(given, ASSET_FILE)
    return AIModelAsset.load(inner if inner.is_file() else given).program.module


def _signature(function: dict[str, Any], header: Header) -> dict[str, str]:
    signature, first_axes = {}, dict[str, str]()
    for kind in ("input", "state", "output"):
        for number, tensor in enumerate(function[f"{kind}s"], 1):
            place = f"{kind} {number}"
            signature[place] = f"{tensor['name']}: {tensor['dtype']}{format_shape(tensor)}"
            signature |= {f"{key} of {place}": tensor[key] for key in ANNOTATIONS if key in tensor}
            # Export picks the symbols' names arbitrarily, so compare which axes share one.
            for dim in tensor.get("dims", ()):
                axis = f"axis {dim['axis']} of {place}"
                first = first_axes.setdefault(dim["symbol"], axis)
                if (first, dim["scale"], dim["offset"]) != (axis, 1, 0):
                    signature[axis] = f"{dim['scale']}n{dim['offset']:+}, with the n of {first}"
    return signature | {"assumptions": ", ".join(sorted(header.assumptions))}


def _differing_rows(
    name: str, a: dict[str, Any], b: dict[str, Any], absent: object
) -> list[list[Any]]:
    rows = ([name, key, a.get(key, absent), b.get(key, absent)] for key in {**a, **b})
    return [row for row in rows if row[2] != row[3]]


@dataclass(frozen=True)
class _Line:
    text: str
    """The op as text, with its constant operands. Other operands are shown as `_`."""

    digest: str
    """A hash of the op and of everything that it depends on."""

    op: ops.Op


class _Structure:
    """A function's ops, without names and locations."""

    def __init__(self, module: Module, name: str) -> None:
        self._module = module
        self._hashes: dict[SSAValue, str] = {}
        self.lines = list(self._lines(module.graphs[name].body, 0))

    def _lines(self, block: Block, depth: int) -> Iterator[_Line]:
        self._hashes |= {value: f"{depth}.{value.index}" for value in block.args}
        for op in ops_of(block):
            if isinstance(op, ops.Constant):
                array = self._module.constant_value(op.result)
                self._hashes[op.result] = "?" if array is None else _format_constant(array)
                continue
            inner = [line for region in op.regions for line in self._lines(region.block, depth + 1)]
            yield from inner
            if isinstance(op, ops.Invoke):
                inner = _Structure(self._module, op.callee).lines
            sources = [*map(self._hashes.get, op.operands), *(line.digest for line in inner)]
            digest = _digest(repr((text := self._text(op), sources)).encode())
            self._hashes |= {value: f"{digest}.{value.index}" for value in op.results}
            yield _Line(text, digest, op)

    def _text(self, op: ops.Op) -> str:
        composite = op.composite
        settings = [f"{k}={v}" for k, v in composite.items] if composite else [op.mode or ""]
        if isinstance(op, ops.MetalLaunch):
            settings += [op.kernel_name, f"source #{_digest(op.kernel_source.encode())[:8]}"]
        operands = [
            self._hashes[v] if isinstance(v.owner, ops.Constant) else "_" for v in op.operands
        ]
        name = op.short_label
        results = f" -> {', '.join(map(str, op.result_types))}" if op.results else ""
        return f"{name}({', '.join(filter(None, [*operands, *settings]))}){results}"


def _format_constant(array: Array) -> str:
    if array.size <= 8:
        return str(numbers(array).tolist())
    return f"#{_digest(raw_bytes(array).data)[:8]}"


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _changes(a: _Structure, b: _Structure) -> Iterator[list[str]]:
    known = [{line.digest for line in side.lines} for side in (a, b)]
    if known[0] == known[1]:
        return
    first, second = ([line.text for line in side.lines] for side in (a, b))
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    for _, a_start, a_stop, b_start, b_stop in edits:
        for side, lines in (("A", a.lines[a_start:a_stop]), ("B", b.lines[b_start:b_stop])):
            yield from ([side, line.text, str(location_of(line.op))] for line in lines)
    if not edits:
        line = next(x for x, y in zip(a.lines, b.lines, strict=True) if x.digest != y.digest)
        yield ["A", f"{line.text}, with other operands or another body", str(location_of(line.op))]


def _changed_arrays(a: Module, b: Module) -> Iterator[Measurement]:
    """Compare the weights that have the same name, and the initial states (zeros if absent)."""
    pairs = {f"weight {k}": (x, b.resources[k]) for k, x in a.resources.items() if k in b.resources}
    for name, either in {**a.initial_state, **b.initial_state}.items():
        first, second = (m.initial_state.get(name, np.zeros_like(either)) for m in (a, b))
        pairs[f"initial state {name}"] = first, second
    for name, (x, y) in pairs.items():
        if (x.shape, x.dtype) != (y.shape, y.dtype) or (raw_bytes(x) != raw_bytes(y)).any():
            metrics = measure(numbers(x), numbers(y)) if x.shape == y.shape else None
            yield Measurement("differs", metrics, name=name, against="A")
