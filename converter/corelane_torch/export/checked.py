"""Adds corelane's checks to every `torch.export.export` call that the user's code makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram, ShapesCollection, _trace

from corelane_torch.export.checks.assignments import refuse_misrecorded_assignments
from corelane_torch.export.checks.lost_state import refuse_lost_state
from corelane_torch.export.checks.reseeding import refuse_reseeding
from corelane_torch.export.checks.smallest_sizes import check_smallest_sizes
from corelane_torch.export.checks.snapshot import Checkpoint, Snapshot
from corelane_torch.export.checks.tied_inputs import untied
from corelane_torch.export.shape_rules import general_shape_rules


@contextmanager
def checked_exports() -> Iterator[list[ExportedProgram]]:
    """Inside this block, `torch.export.export` checks that it recorded the model correctly.

    It raises `ConversionError` if not, and copies example inputs that are the same tensor. Yields a
    list that collects each exported program, before any decomposition.

    The checks need the module and inputs that export was really given. The caller cannot know them,
    since an `export_fn` may wrap the model or decompose the result.
    """
    original, programs = _trace._export, []

    def export(
        model: torch.nn.Module, args: Any, kwargs: Any = None, shapes: Any = None, **options: Any
    ) -> ExportedProgram:
        if isinstance(
            shapes, ShapesCollection
        ):  # It looks tensors up by identity, and we copy some.
            shapes = shapes.dynamic_shapes(model, args, kwargs)
        args, kwargs = untied((args, kwargs or {}), Snapshot(model).tensors)
        with general_shape_rules():
            programs.append(exported := original(model, args, kwargs, shapes, **options))
        refuse_misrecorded_assignments(exported)
        with torch.no_grad():
            start = Checkpoint(model)
            for check in (refuse_lost_state, refuse_reseeding, check_smallest_sizes):
                try:
                    check(model, (args, kwargs), exported, start)
                finally:
                    start.restore()
        return exported  # type: ignore[no-any-return]

    # `torch.export.export` looks this up on every call, so the patch works however it was imported.
    _trace._export = export
    try:
        yield programs
    finally:
        _trace._export = original
