"""Build corelane's module from Apple's. Each op goes through the builder and its type rule."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block

from corelane.assets.apple import writer
from corelane.assets.apple.bytecode import values
from corelane.assets.apple.bytecode.cursor import BytecodeError
from corelane.assets.apple.bytecode.operations import Value
from corelane.assets.apple.bytecode.values import mlir_text
from corelane.assets.apple.combiners import Combiner
from corelane.assets.apple.control_flow import ControlFlow, States, outer_handles
from corelane.assets.apple.entry_points import annotate, header_of, ports_of
from corelane.assets.apple.functions import CALLS, GROUP, REDUCTIONS, Functions, Path, flat_name
from corelane.assets.apple.nodes import Node, Region
from corelane.assets.apple.op_mapping import build, is_known
from corelane.assets.apple.type_mapping import (
    Constants,
    as_declared,
    ir_type,
    specs_of,
    tensor_spec,
    without_tokens,
)
from corelane.errors import IRError
from corelane.ir import dtypes, limits, location, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.composites import call
from corelane.ir.builder.control_flow import with_shape
from corelane.ir.builder.core import Builder, current, refine
from corelane.ir.builder.metal import launch_kernel
from corelane.ir.builder.quantization import stored
from corelane.ir.composites import USER_DEFINED, Composite
from corelane.ir.dtypes import Array
from corelane.ir.header import Header
from corelane.ir.module import Module
from corelane.ir.resources import unique_name
from corelane.ir.types import MetalBufferType, Spec, TensorType, spec_of
from corelane.ir.verify import MALFORMED
from corelane.passes.wrappers import is_wrapper, unwrapped

_WITHOUT_EFFECT = (
    "coreai.create_token",
    "coreai.join_token",
    "debuginfo.record",
    "debuginfo.value",
)


class _LocatedError(IRError):
    """An error that already names its op and source line."""


class Contents(NamedTuple):
    module: Module
    state_hashes: dict[str, str]
    """By the name of each state that does not start at zero, the hash of its initial value."""

    is_ours: bool
    """Whether corelane wrote it."""


def read_module(root: Node) -> Contents:
    module, state_hashes = Module(), {}
    tables: set[str] | None = None
    functions = Functions(root)
    functions.require_within_limits()
    for name in functions.surroundings:
        module.annotations.add_unwritable(name)
    for path in functions.entry_points:
        for port in (port for side in ports_of(functions.by_path[path]) for port in side):
            annotate(module.annotations, flat_name(path), port)
            if writer.STATE_MARK in port.attributes:
                state_hashes[port.name] = str(port.attributes[writer.STATE_MARK])
            if writer.TABLES_MARK in port.attributes:
                tables = set(map(str, json.loads(port.attributes[writer.TABLES_MARK])))
    reader = _Reader(functions, module, is_ours := tables is not None)
    for path in functions.entry_points:
        reader.add_entry_point(path)
    module.resources.tables = set(module.resources) & (tables or set())
    return Contents(module, state_hashes, is_ours)


class _Reader:
    def __init__(self, functions: Functions, module: Module, is_ours: bool) -> None:
        self._functions, self._graphs, self._module = functions, functions.by_path, module
        self._is_ours = is_ours
        self._constants = Constants(module.resources)
        self._values: dict[Value, Tensor] = {}
        """The value of each of Apple's values, except for tokens."""

        self._states = States()
        self._composites: dict[object, ops.Graph] = {}
        self._locations: dict[location.Location, LocationAttr] = {}
        self._calls: list[Path] = []
        """The function being read, after those that it is inlined into or called from."""

        self._in_decomposition = False
        self._op_count = 0

    def add_entry_point(self, path: Path) -> None:
        self._calls = [path]
        given, results = ports_of(graph := self._graphs[path])
        arguments = sorted(given, key=lambda port: not port.is_state)
        block = Block(arg_types=[ir_type(port.value.type) for port in arguments])
        tensors = {port.value: Tensor(x) for port, x in zip(arguments, block.args, strict=True)}
        handles = [tensors[port.value].value for port in arguments if port.is_state]
        outputs = [port for port in results if port.value.type != values.TOKEN]
        with Builder(self._module, block).active() as builder:
            self._states = States(handles)
            returned = self._run(graph.regions[0], [tensors[port.value] for port in given])
            tokens = self._states.tokens.values()
            builder.insert(ops.Output.assemble([*tokens, *(x.value for x in returned)]))
        self._module.add(ops.Graph.of(header_of(flat_name(path), arguments, outputs), block))

    def _run(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Build a region's ops at the insertion point, and return its terminator's operands."""
        self._values.update(zip(without_tokens(region.arguments), arguments, strict=True))
        # Some mappings build a region several times, which the count in `Functions` leaves out.
        self._op_count += len(region.nodes)
        limits.require_within(self._op_count, limits.MAX_OPS, "ops")
        *body, terminator = region.nodes
        for node in body:
            if node.name not in _WITHOUT_EFFECT:
                self._add(node)
        return self._operands(terminator)

    def _operands(self, node: Node) -> list[Tensor]:
        return [self._values[value] for value in without_tokens(node.operands)]

    def _add(self, node: Node) -> None:
        if len(self._calls) == 1:  # The ops of a callee are attributed to the call.
            if (source := node.location) not in self._locations:
                self._locations[source] = location.to_attribute(source)
            current().location = self._locations[source]
        try:
            self._values.update(zip(without_tokens(node.results), self._build(node), strict=True))
        except (_LocatedError, BytecodeError):
            raise
        except MALFORMED as error:
            problem = str(error).removeprefix(f"{node.name}: ")
            raise _LocatedError(f"{node.name} at {node.location}: {problem}") from None

    def _build(self, node: Node) -> Sequence[Tensor]:
        operands = self._operands(node)
        match node.name:
            case ops.Constant.name:
                return [self._constants.build(node.attributes["value"], *specs_of(node.results))]
            case ops.ReadHandle.name:
                return [self._states.read(operands[0].value)]
            case ops.WriteHandle.name:
                self._states.write(operands[0].value, operands[1])
                return []
            case name if name in CALLS:
                callee = self._functions.callee(node, self._calls[-1])
                return self._invoke(callee, operands, node.results)
            case ops.MetalKernel.name:
                return self._launch(node, operands)
            case ops.If.name | ops.While.name:
                used = [self._values[handle].value for handle in outer_handles(node)]
                return ControlFlow(node, used, self._states, self._run).build(operands)
            case ops.ScatterNd.name if not _replaces_elements(node):
                raise IRError("its region must yield the update")
            case name if name == GROUP:
                return self._run(node.regions[0], operands)
        results = specs_of(node.results)
        if self._in_decomposition:  # Apple's writer gives some of the ops in one a wrong shape.
            results = [Spec((None,) * len(spec.shape), spec.dtype) for spec in results]
        if node.name in REDUCTIONS:
            return build(node.name, operands, results, combiner=self._combiner(node.regions[0]))
        if is_known(node.name) or not any(region.nodes for region in node.regions):
            return build(node.name, operands, results, node.mode, is_ours=self._is_ours)
        outer, self._in_decomposition = self._in_decomposition, True
        made = zip(self._run(node.regions[0], operands), results, strict=True)
        self._in_decomposition = outer
        return [as_declared(x, spec) for x, spec in made]

    def _combiner(self, region: Region) -> Combiner:
        def combine(first: Tensor, second: Tensor) -> Tensor:
            with self._states.carrying({}):
                (result,) = self._run(region, [first, second])
            return result

        return combine

    def _run_callee(self, path: Path, arguments: Sequence[Tensor]) -> list[Tensor]:
        self._calls.append(path)
        try:
            return self._run(self._functions.body(path), arguments)
        finally:
            self._calls.pop()

    def _invoke(self, path: Path, operands: list[Tensor], results: list[Value]) -> list[Tensor]:
        composite = self._graphs[path].attributes.get("composite_decl")
        has_state = not all(isinstance(x.value.type, TensorType) for x in operands)
        if composite is None or has_state or len(composite.input_names) != len(operands):
            return self._run_callee(path, operands)
        if is_wrapper(composite):
            return unwrapped(composite, operands, *specs_of(results))
        graph = self._define(path, composite, operands)
        shapes = (spec_of(argument).shape for argument in graph.body.args)
        made = call(graph, list(map(with_shape, operands, shapes)))
        return [refine(x, spec.shape) for x, spec in zip(made, specs_of(results), strict=True)]

    def _define(
        self, path: Path, composite: Composite, operands: Sequence[Tensor] = ()
    ) -> ops.Graph:
        """The composite's graph. One that takes settings as inputs gets a graph for each set."""
        declared = [ir_type(value.type) for value in self._graphs[path].regions[0].arguments]
        settings = _settings_among(operands) or [None] * len(declared)
        is_specialized = any(x is not None for x in settings)
        types = [x.value.type for x in operands] if is_specialized else declared
        key = path, *types, *(x if x is None else x.tobytes() for x in settings)
        if key not in self._composites:
            block = Block(arg_types=types)
            with Builder(self._module, block).active() as builder:
                pairs = zip(block.args, settings, strict=True)
                arguments = [Tensor(value) if x is None else stored(x) for value, x in pairs]
                results = self._run_callee(path, arguments)
                builder.insert(ops.Output.assemble([x.value for x in results]))
            outputs = tuple(f"out{index}" for index in range(len(results)))
            if len(composite.output_names) == len(results):
                outputs = composite.output_names
            if USER_DEFINED in composite.attrs:
                composite = replace(
                    composite, name=composite.name.removeprefix(writer.USERS_PREFIX)
                )
            taken = self._module.graphs.keys() | set(map(flat_name, self._functions.entry_points))
            header = Header(unique_name(path[-1], taken), composite.input_names, outputs, composite)
            self._composites[key] = ops.Graph.of(header, block)
            self._module.add(self._composites[key])
        return self._composites[key]

    def _launch(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        name, text = node.attributes["kernel_name"], node.attributes["kernel_source"]
        source, _, reference = text.rpartition(writer.REFERENCE_COMMENT)
        callee = self._graphs.get(path := (reference.strip(),))
        if callee and (composite := callee.attributes.get("composite_decl")):
            return launch_kernel(name, source, self._define(path, composite), operands)
        for value in (*node.operands[: -2 - len(node.results)], *node.results):
            # The kernel's source may depend on the layout, and ours is always unpadded.
            if mlir_text(value.type) != str(MetalBufferType(tensor_spec(value.type))):
                self._module.annotations.add_unwritable(f"buffer layout of the kernel {name}")
        return launch_kernel(name, text, specs_of(node.results), operands)


def _replaces_elements(scatter: Node) -> bool:
    ((arguments, nodes),) = scatter.regions
    return list(nodes[-1].operands) == arguments[1:]


def _settings_among(operands: Sequence[Tensor]) -> list[Array | None]:
    """Apple's pools take their windows as arguments, which our ops need to see as constants."""
    literals = [ops.literal_of(x.value) for x in operands]
    has_any = any(x is not None and x.dtype in dtypes.INTEGER and x.ndim == 1 for x in literals)
    return [
        x if has_any and x is not None and x.dtype not in dtypes.FLOAT else None for x in literals
    ]
