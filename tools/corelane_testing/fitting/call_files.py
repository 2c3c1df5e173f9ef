"""Gather the calls for a search from fixtures, npz files, a user's function or memory."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelane.assets.mapped_files import is_file_browser_file
from corelane.assets.npz import read_npz
from corelane.compression import Sample
from corelane.errors import CorelaneError, InputError, first_line
from corelane.ir.types import compatible
from corelane.runtime import InferenceFunctionDescriptor
from corelane_testing.recording.fixture_paths import ASSET_FILE
from corelane_testing.recording.fixtures import load_fixture
from corelane_testing.recording.recording import Recording
from corelane_testing.sources.user_code import Scripts

Functions = Mapping[str, InferenceFunctionDescriptor]


def gather_calls(functions: Functions, calls: Any, scripts: Scripts | None = None) -> list[Sample]:
    """`scripts` are those of the model's source, if it has any, so that no file runs twice."""
    is_single = isinstance(calls, str | os.PathLike | Mapping | Sample | Recording)
    if not (is_single or isinstance(calls, Iterable)):
        raise InputError(f"calls must be a path, a file.py:function or a list; got {calls!r}")
    samples: list[Sample] = []
    for item in [calls] if is_single else calls:
        if isinstance(item, Recording):
            samples += _recorded(item)
        elif not isinstance(item, str | os.PathLike):
            samples.append(_from_inputs(functions, item))
        elif os.fspath(item).rpartition(":")[0].endswith(".py"):
            samples += _as_one_sequence(_yielded(functions, os.fspath(item), scripts))
        elif found := list(_stored(functions, Path(item))):
            is_continued = Path(item).is_file()
            samples += found if is_continued else _as_one_sequence(found)
        else:
            raise InputError(f"{item} holds no fixture and no npz file")
    return samples


def _as_one_sequence(samples: Iterable[Sample]) -> list[Sample]:
    return [replace(x, resets_state=x.resets_state or not at) for at, x in enumerate(samples)]


def _recorded(recording: Recording) -> list[Sample]:
    first = dict(recording.given_state)
    return _as_one_sequence(
        Sample(
            x.inputs, x.entry_point, state=x.given_state if at else first | dict(x.given_state)
        ).with_arrays()
        for at, x in enumerate(recording.without_added_calls().calls)
    )


def _stored(functions: Functions, path: Path) -> Iterator[Sample]:
    """The npz files of one folder are a sequence, in the order of the numbers in their names."""
    if (path / ASSET_FILE).exists():
        yield from _recorded(load_fixture(path)[1])
    elif path.is_dir():
        entries = sorted(path.iterdir(), key=_natural_order)
        entries = [
            x for x in entries if not (x.name.startswith(".") or is_file_browser_file(x.name))
        ]
        files = [x for x in entries if x.is_file() and x.suffix.lower() == ".npz"]
        yield from _as_one_sequence(_from_file(functions, file) for file in files)
        for folder in filter(Path.is_dir, entries):
            yield from _stored(functions, folder)
    else:
        yield _from_file(functions, path)


def _natural_order(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _from_file(functions: Functions, path: Path) -> Sample:
    arrays, label = read_npz(path), Path(path.stem).suffix[1:]
    try:
        return _named(functions, arrays, label if label in functions else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _yielded(functions: Functions, reference: str, scripts: Scripts | None) -> list[Sample]:
    function = (scripts or Scripts()).function(reference)
    try:
        return [_from_inputs(functions, item) for item in function()]
    except CorelaneError:
        raise
    except Exception as error:
        raise InputError(f"{reference} failed: {first_line(error)}") from error


def _from_inputs(functions: Functions, given: Any) -> Sample:
    if isinstance(given, Sample):
        return given.with_arrays()
    if isinstance(given, Mapping):
        return _named(functions, given, None)
    if len(functions) > 1:
        raise InputError(f"say which of {list(functions)} to call, as in Sample(inputs, function)")
    ((name, desc),) = functions.items()
    values = given if isinstance(given, tuple | list) else (given,)
    if len(values) != len(desc.inputs):
        raise InputError(f"{name} takes the inputs {desc.input_names}, but got {len(values)}")
    return Sample(dict(zip(desc.inputs, values, strict=True)), name).with_arrays()


def _named(functions: Functions, arrays: Mapping[str, Any], name: str | None) -> Sample:
    """Without a name, the call is of the one function that takes these arrays."""
    given = Sample(arrays).with_arrays().inputs
    fitting = [name] if name else [k for k, desc in functions.items() if _takes(desc, given)]
    if len(fitting) > 1:
        raise InputError(
            f"these inputs suit all of {fitting}. Name the file as in 1.{fitting[0]}.npz, or in "
            "Python give Sample(inputs, function)"
        )
    if not fitting:
        got = ", ".join(f"{key}: {x.dtype}{list(x.shape)}" for key, x in given.items())
        expected = " or ".join(str(desc).partition(" -> ")[0] for desc in functions.values())
        raise InputError(f"expected the inputs of {expected}, but got ({got})")
    states = functions[fitting[0]].states
    inputs = {key: x for key, x in given.items() if key not in states}
    return Sample(inputs, fitting[0], state={key: given[key] for key in given if key in states})


def _takes(desc: InferenceFunctionDescriptor, given: Mapping[str, Any]) -> bool:
    return given.keys() - desc.states.keys() == desc.inputs.keys() and all(
        compatible(given[name].shape, declared.shape) for name, declared in desc.inputs.items()
    )
