"""Loading an asset from what an earlier load left in the cache, without decoding its graphs."""

import hashlib
import json
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from xdsl.ir import Block

from corelane.assets import formats, graph_json, portable
from corelane.assets.cache import Cache, as_part
from corelane.assets.portable import Contents
from corelane.ir import ops
from corelane.ir.module import Module
from corelane.units.base import CachingUnit, Executable, Parts, Settings, Unit

T = TypeVar("T")

_SIGNATURES = "signatures"


def load(path: Path, unit: Unit, settings: Settings, build: Callable[[Module, Unit], T]) -> T:
    """`build` gets the asset's module and the unit, or else stand-ins that compile the same."""
    if (
        isinstance(unit, CachingUnit)
        and formats.format_of(path) == "portable"
        and (store := Cache.from_environment())
        and _own_source()
    ):
        return _Loader(store, unit, settings, build).load(path)
    return build(formats.load(path), unit)


@dataclass(frozen=True)
class _Loader(Generic[T]):
    store: Cache
    unit: CachingUnit
    settings: Settings
    build: Callable[[Module, Unit], T]

    def load(self, path: Path) -> T:
        return portable.read(path, self._begin)()

    def _begin(self, contents: Contents) -> Callable[[], T]:
        """Do what can be done while the files are hashed; return what must wait for that."""
        system = _own_source(), self.unit.device, sys.platform, platform.machine()
        key = json.dumps([contents.hashes, system, self.settings.may_round_activations])
        if parts := self.store.fetch(key, contents.weights):
            model = self._link(parts, contents)
            return lambda: model
        module = contents.decode()

        def finish() -> T:
            parts = _translate(module, self.unit, self.settings)
            self.store.store(key, parts, contents.weights)
            return self._link(parts, contents)

        return finish

    def _link(self, parts: Parts, contents: Contents) -> T:
        signatures = graph_json.decode(parts[_SIGNATURES].tobytes())
        signatures.initial_state = contents.initial_state
        return self.build(signatures, _Linker(self.unit, parts, list(signatures.graphs)))


def _translate(module: Module, unit: CachingUnit, settings: Settings) -> Parts:
    signatures = Module({name: _signature(graph) for name, graph in module.entry_points.items()})
    parts = {_SIGNATURES: as_part(graph_json.encode(signatures))}
    for index, name in enumerate(signatures.graphs):
        made = unit.translate(module, name, settings)
        parts |= {f"{index}/{part}": data for part, data in made.items()}
    return parts


def _signature(graph: ops.Graph) -> ops.Graph:
    """The graph with one opaque call for a body."""
    block = Block(arg_types=graph.body.arg_types)
    call = ops.Invoke.of(graph.header.name, block.args, [value.type for value in graph.returned])
    block.add_ops([call, ops.Output.assemble(call.results)])
    return ops.Graph.of(graph.header, block)


@dataclass(frozen=True)
class _Linker:
    """A unit whose entry points are translated already."""

    unit: CachingUnit
    parts: Parts
    entry_points: list[str]

    @property
    def device(self) -> str:
        return self.unit.device

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        prefix = f"{self.entry_points.index(entry_point)}/"
        own = {k.removeprefix(prefix): v for k, v in self.parts.items() if k.startswith(prefix)}
        return self.unit.link(own, settings)


@cache
def _own_source() -> list[str]:
    """Its hashes, if it is there to read. A version number would miss edits, and most commits."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
