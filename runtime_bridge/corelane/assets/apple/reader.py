"""Apple's module as ours. Each op goes through the builder, and so through its type rule."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import Block, SSAValue
from xdsl.ir import Region as OpRegion

from corelane.assets.apple import nodes
from corelane.assets.apple.known_composites import rebuild_known
from corelane.assets.apple.nodes import Node, Region, tensor_spec, type_of
from corelane.assets.apple.spellings import build
from corelane.assets.apple.writer import REFERENCE_COMMENT
from corelane.errors import IRError
from corelane.ir import location, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.composites import call
from corelane.ir.builder.control_flow import with_shape
from corelane.ir.builder.core import Builder, current
from corelane.ir.builder.metal import launch_kernel
from corelane.ir.builder.quantization import stored
from corelane.ir.dtypes import Array
from corelane.ir.header import Composite, Header
from corelane.ir.module import Module
from corelane.ir.ops.constant import MAX_LITERAL_SIZE
from corelane.ir.ops.header_syntax import COMPOSITE, NAME
from corelane.ir.packing import Packed, check_size, unpack
from corelane.ir.types import TOKEN, HandleType, Spec, TensorType, spec_of
from corelane.ir.verify import MALFORMED

STATE_MARK = "corelane.initial_state"
"""The attribute of a state that does not start at zero."""

_ORDERING = ("coreai.create_token", "coreai.join_token")
_DEEPEST_CALL = 64


class _Refusal(IRError):
    """Already says which op it is about."""


def read_module(root: Node, blobs: Mapping[str, Array]) -> tuple[Module, dict[str, str]]:
    """The module, and the value of `STATE_MARK` for each state that has it."""
    reader = _Reader({graph.attributes["sym_name"]: graph for graph in _graphs(root)}, blobs)
    marks: dict[str, str] = {}
    for graph in reader.graphs.values():
        if not graph.attributes.keys() & {"priv", COMPOSITE}:
            reader.entry_point(graph)
            named = graph.argument_attributes
            marks |= {entry[NAME]: entry[STATE_MARK] for entry in named if STATE_MARK in entry}
    return reader.module, marks


def _graphs(container: Node) -> Iterator[Node]:
    for node in container.regions[0].nodes:
        if node.name == ops.Graph.name:
            yield node
        elif node.name == "udml.namespace":
            yield from _graphs(node)
        elif node.name != "coreai.target_spec":
            raise IRError(f"corelane does not know the op {node.name}")


@dataclass
class _Reader:
    graphs: Mapping[str, Node]
    blobs: Mapping[str, Array]
    module: Module = field(default_factory=Module)
    _values: dict[int, Tensor] = field(default_factory=dict)
    _tokens: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """By handle, that of its latest access: ours follow the order of the text."""

    _weights: dict[tuple[str, Spec], str] = field(default_factory=dict)
    _depth: int = 0

    def entry_point(self, graph: Node) -> None:
        """Ours have their states first."""
        types = [type_of(text) for _, text in graph.regions[0].arguments]
        order = sorted(range(len(types)), key=lambda i: not isinstance(types[i], HandleType))
        block = Block(arg_types=[types[i] for i in order])
        handles = [value for value in block.args if isinstance(value.type, HandleType)]
        with Builder(self.module, block).active() as builder:
            if handles:
                (first,) = builder.insert(ops.CreateToken.assemble([], [TOKEN]))
                self._tokens = dict.fromkeys(handles, first.value)
            given = [Tensor(block.args[order.index(i)]) for i in range(len(order))]
            self._run(graph.regions[0], given)
            outputs = {
                name: self._values[number].value
                for name, number in graph.named_results()
                if number in self._values
            }
            tokens = [self._tokens[handle] for handle in handles]
            builder.insert(ops.Output.assemble([*tokens, *outputs.values()]))
        self.module.add(ops.Graph.of(graph.header(order, len(handles), outputs), block))

    def _run(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Build a region's ops at the insertion point, and return what it ends with."""
        self._values.update(zip((number for number, _ in region.arguments), arguments, strict=True))
        *body, terminator = region.nodes
        for node in body:
            if node.name not in _ORDERING:
                with self._at(node):
                    numbers = (number for number, text in node.results if type_of(text) != TOKEN)
                    self._values.update(zip(numbers, self._build(node), strict=True))
        return self._operands(terminator)

    def _operands(self, node: Node) -> list[Tensor]:
        """Without the tokens, which are never recorded."""
        return [self._values[number] for number in node.operands if number in self._values]

    @contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        # The ops of an inlined body are attributed to its call.
        if not self._depth:
            current().location = location.to_attribute(node.location)
        try:
            yield
        except _Refusal:
            raise
        except MALFORMED as error:
            problem = str(error).removeprefix(f"{node.name}: ")
            raise _Refusal(f"{node.name} at {node.location}: {problem}") from None

    def _build(self, node: Node) -> Sequence[Tensor]:
        operands = self._operands(node)
        match node.name:
            case ops.Constant.name:
                return [self._constant(node)]
            case ops.ReadHandle.name | ops.WriteHandle.name:
                return self._access(*operands)
            case ops.Invoke.name:
                return self._invoke(self.graphs[node.callee], operands)
            case ops.MetalKernel.name:
                return self._launch(node, operands)
            case ops.If.name | ops.While.name:
                return self._control_flow(node, operands)
            case "coreai.isolated_group":
                return self._run(node.regions[0], operands)
        return build(
            node.name, operands, [tensor_spec(text) for _, text in node.results], node.mode
        )

    def _constant(self, node: Node) -> Tensor:
        spec = tensor_spec(node.results[0][1])
        if (blob := nodes.resource_name(node.attributes["value"])) is None:
            return stored(nodes.literal_values(node.attributes["value"], spec))
        if blob not in self.blobs:
            raise IRError(f"the file has no data for the weight {blob}")
        check_size(data := self.blobs[blob], spec)
        if (spec.size or 0) <= MAX_LITERAL_SIZE:
            return stored(unpack(data, spec))
        if (blob, spec) not in self._weights:
            self._weights[blob, spec] = self.module.resources.adopt(Packed(data, spec), blob)
        return current().insert(ops.Constant.of_resource(self._weights[blob, spec], spec))[0]

    def _access(self, handle: Tensor, data: Tensor | None = None) -> Sequence[Tensor]:
        token = self._tokens[handle.value]
        access: ops.Op
        if data is None:
            access = ops.ReadHandle.assemble(
                [handle.value, token], [TensorType(handle.spec), TOKEN]
            )
        else:
            access = ops.WriteHandle.assemble([handle.value, data.value, token], [TOKEN])
        *results, after = current().insert(access)
        self._tokens[handle.value] = after.value
        return results

    def _invoke(self, callee: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if self._depth >= _DEEPEST_CALL:
            raise IRError("calls are nested too deeply")
        self._depth += 1
        try:
            composite = callee.composite
            if composite is None or len(composite.input_names) != len(operands):
                return self._run(callee.regions[0], operands)
            known = rebuild_known(
                composite, operands, lambda: self._run(callee.regions[0], operands)
            )
            if known is not None:
                return known
            graph = self._define(callee, composite)
        finally:
            self._depth -= 1
        shapes = (spec_of(argument).shape for argument in graph.body.args)
        return call(graph, list(map(with_shape, operands, shapes)))

    def _define(self, callee: Node, composite: Composite) -> ops.Graph:
        name = callee.attributes["sym_name"]
        if name not in self.module.graphs:
            block = Block(arg_types=[type_of(text) for _, text in callee.regions[0].arguments])
            with Builder(self.module, block).active() as builder:
                results = self._run(callee.regions[0], list(map(Tensor, block.args)))
                builder.insert(ops.Output.assemble([x.value for x in results]))
            outputs = tuple(f"out{index}" for index in range(len(results)))
            if len(composite.output_names) == len(results):
                outputs = composite.output_names
            header = Header(name, composite.input_names, outputs, composite)
            self.module.add(ops.Graph.of(header, block))
        return self.module.graphs[name]

    def _launch(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        name = node.attributes["kernel_name"]
        source, _, reference = node.attributes["kernel_source"].rpartition(REFERENCE_COMMENT)
        callee = self.graphs.get(reference.strip())
        if not (callee and (composite := callee.composite)):
            raise IRError(f"the Metal kernel {name} has no reference to run in its place")
        return launch_kernel(name, source, self._define(callee, composite), operands)

    def _control_flow(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        """Regions must agree exactly on their types, so values get those that Apple declared."""
        results = [text for _, text in node.results]
        kind: type[ops.Op]
        ends: list[tuple[type[ops.Op], list[str]]]
        if node.name == ops.If.name:
            kind, given, ends = ops.If, ["tensor<i1>"], [(ops.Yield, results)] * 2
        else:
            kind, given = ops.While, [text for _, text in node.regions[0].arguments]
            ends = [(ops.Condition, ["tensor<i1>", *results]), (ops.Yield, given)]
        regions = []
        for region, (terminator, types) in zip(node.regions, ends, strict=True):
            block = Block(arg_types=[type_of(text) for _, text in region.arguments])
            with current().nested(block).active() as builder:
                values = self._run(region, list(map(Tensor, block.args)))
                builder.insert(terminator.assemble(_as_declared(values, types)))
            regions.append(OpRegion(block))
        inputs = _as_declared(operands, given)
        return current().insert(kind.assemble(inputs, list(map(type_of, results)), regions=regions))


def _as_declared(values: Sequence[Tensor], types: Sequence[str]) -> list[SSAValue]:
    return [
        with_shape(x, tensor_spec(text).shape).value for x, text in zip(values, types, strict=True)
    ]
