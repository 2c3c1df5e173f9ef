"""Call a generated function: one native call, which helper threads join for as long as it lasts."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_int64, c_void_p
from functools import cache
from itertools import chain

import numpy as np

from corelane.codegen import build
from corelane.codegen.generate import Generated
from corelane.compiler.buffer import Buffer
from corelane.compiler.interface import Call, Placement, Settings, Span
from corelane.errors import ExecutionError
from corelane.ir.dtypes import Array

_CANCELLED = -1
_AllocateOutput = CFUNCTYPE(c_int64, c_int64, POINTER(c_int64))
_ReportTime = CFUNCTYPE(None, c_int64, c_int64, c_int64)
_Workspace = c_void_p * 2


class _Run(ctypes.Structure):
    """`Run` of run.h."""

    _fields_ = (
        ("constants", POINTER(c_int64)),
        ("arguments", POINTER(c_int64)),
        ("allocate_output", _AllocateOutput),
        ("is_cancelled", POINTER(ctypes.c_bool)),
        ("workspace", POINTER(_Workspace)),
        ("threads", c_int64),
        ("report_time", _ReportTime),
        ("failure", c_int64),
        ("details", c_int64 * 8),
        ("team", ctypes.c_byte * 256),
    )


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _helpers() -> ThreadPoolExecutor:
    """All calls share these, so that no more of them spin than there are cores."""
    return ThreadPoolExecutor(max(core_count() - 1, 1), "corelane-helper")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


class NativeExecutable:
    def __init__(self, generated: Generated, placement: Placement, settings: Settings) -> None:
        self.placement = placement
        self._generated, self._library = generated, build.load(generated.source)
        self._constants = _words([array.ctypes.data for array in generated.constants])
        self._threads = (
            1 if placement.is_brief else min(settings.threads or core_count(), core_count())
        )
        self._idle: list[ctypes.Array[c_void_p]] = []
        """The workspaces that no call is using."""

        self.close = weakref.finalize(self, _free, self._library, self._idle)
        self._tracer = settings.tracer

    def _record(self, site: int, start: int, duration: int) -> None:
        assert self._tracer
        self._tracer.spans.append(Span(self._generated.sites[site], start, duration, "native"))

    def run(self, call: Call, states: Sequence[Buffer], inputs: Sequence[Buffer]) -> list[Buffer]:
        arrays = [state.on_host() for state in states]
        arrays += (np.asarray(x.read(), order="C") for x in inputs)
        sizes = [arrays[argument].shape[axis] for argument, axis in self._generated.dynamic_sizes]
        outputs: list[Array] = []

        def allocate_output(number: int, shape: Sequence[int]) -> int:
            declared, dtype = self._generated.outputs[number]
            try:
                outputs.append(np.empty(shape[: len(declared)], dtype))
            except (MemoryError, ValueError):
                return 0
            return outputs[-1].ctypes.data

        try:
            workspace = self._idle.pop()
        except IndexError:  # Calls on different states overlap.
            workspace = _Workspace()
        run = _Run(
            self._constants,
            _words([*(array.ctypes.data for array in arrays), *sizes]),
            _AllocateOutput(allocate_output),
            ctypes.pointer(call.cancellation),
            ctypes.pointer(workspace),
            self._threads,
            _ReportTime(self._record) if self._tracer else _ReportTime(),
        )
        self._call(run)
        self._idle.append(workspace)
        if run.failure == _CANCELLED:
            raise CancelledError
        if run.failure:
            first, *others = self._generated.failures[run.failure - 1]
            raise ExecutionError(
                "".join([first, *map(str, chain(*zip(run.details, others, strict=False)))])
            )
        return list(map(Buffer, outputs))

    def _call(self, run: _Run) -> None:
        library, address = self._library, ctypes.byref(run)
        with suppress(RuntimeError):  # No thread can be started, so the call runs alone.
            for thread in range(1, self._threads):
                _helpers().submit(library.corelane_help, address, c_int64(thread))
        library.corelane_run(address)


def _words(numbers: list[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(numbers))(*numbers)


def _free(library: ctypes.CDLL, workspaces: list[ctypes.Array[c_void_p]]) -> None:
    while workspaces:
        library.corelane_free(workspaces.pop())
