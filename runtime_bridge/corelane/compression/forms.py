"""The form in which a weight is stored: encoding it, its size, and putting it into a program."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from corelane.compression import schemes
from corelane.compression.rotation import rotate_columns, rotate_layers, why_not_rotatable
from corelane.compression.rounding import Feedback, round_matrix, with_best_scales
from corelane.compression.rules import CompressionError
from corelane.compression.schemes import Grid, Layout, Linear, Palette
from corelane.compression.weights import LayerWeight
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import rewriting
from corelane.ir.builder.quantization import look_up, shift_scale, stored
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.passes.cse import eliminate_common_subexpressions
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.rewrite import replace
from corelane.reference.compression import blockwise_shift_scale, lut_to_dense

BLOCK_SIZE = 32


class Form(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How to store one weight."""

    scheme: str
    """One of `SCHEMES`."""

    block_size: int = BLOCK_SIZE
    """For `int4`, the number of inputs that share a scale."""

    channel_scales: bool = False
    """For a palette: one table and a scale for each output channel, in place of many tables."""

    rotate: bool = False
    """Whether the layer's inputs are mixed by an orthogonal matrix, and the weight with them."""

    calibrate: bool = False
    """Whether it is rounded to suit the inputs of the calibration calls, and not to nearest."""

    @property
    def method(self) -> Linear | Palette:
        return schemes.BY_NAME[self.scheme]

    @property
    def has_blocks(self) -> bool:
        return isinstance(self.method, Linear) and self.method.by_block

    def why_unsuited(self, weight: LayerWeight) -> str | None:
        if self.has_blocks and (size := weight.shape[weight.inputs[0]]) % self.block_size:
            return f"{self.block_size} does not divide its {size} inputs"
        return why_not_rotatable(weight) if self.rotate else None

    def layout(self, weight: LayerWeight) -> Layout:
        if isinstance(method := self.method, Linear):
            return Layout(
                weight.shape[weight.inputs[0]] // self.block_size if self.has_blocks else 1, 0
            )
        if self.channel_scales:
            return Layout(1, 1)
        channels = weight.shape[weight.outputs[0]] if weight.outputs else 1
        return Layout(0, method.table_count(weight.size, channels))

    def __str__(self) -> str:
        details = (
            self.has_blocks and f"blocks of {self.block_size}",
            self.channel_scales and "channel scales",
            self.rotate and "rotated",
            self.calibrate and "calibrated",
        )
        return ", ".join([self.scheme, *(detail for detail in details if detail)])


@dataclass(frozen=True)
class Encoded:
    """A weight in a form. The arrays have the shapes that the ops take."""

    form: Form
    codes: Array
    scales: Array | None
    tables: Array | None
    error: float
    """The sum of `Rounded.errors`."""

    def build(self, name: str) -> Tensor:
        levels = stored(self.codes, name)
        if self.tables is not None:
            levels = look_up(levels, stored(self.tables, f"{name}.lut"))
        if self.scales is None:
            return levels
        return shift_scale(levels, stored(self.scales, f"{name}.scale"))

    def decode(self, weight: LayerWeight) -> Array:
        """The weight that a layer with no rotation would need to give the same results."""
        values = self.codes if self.tables is None else lut_to_dense(self.codes, self.tables, 0)
        if self.scales is not None:
            zeros = np.zeros_like(self.scales)
            values = blockwise_shift_scale(values, self.scales, zeros, zeros)
        if self.form.rotate:
            values = weight.from_matrix(rotate_columns(weight.as_matrix(values), weight, back=True))
        return values


class Encoder:
    """Encodes one weight. It does the work that several forms share only once."""

    def __init__(self, weight: LayerWeight, values: Array, moments: Array | None = None) -> None:
        """Without `moments` of the layer's inputs, every form rounds to nearest."""
        if not (finite := np.isfinite(values)).all():
            where = np.argwhere(~finite)[0].tolist()
            raise CompressionError(
                f"the weight {weight.name} holds {values[tuple(where)].astype(np.float32)} at "
                f"{where}, which cannot be quantised: fix it, or exclude it with a rule"
            )
        self._weight, self._matrix, self._moments = weight, weight.as_matrix(values), moments

    def encode(self, form: Form) -> Encoded:
        weight = self._weight
        grid, codes, error = self._round(form, self._matrix, is_final=True)
        scales = None if grid.scales is None else weight.from_matrix(grid.scales)
        tables = None
        if grid.tables is not None:
            counts = [1] * len(weight.shape)
            counts[next(iter(weight.outputs), 0)] = len(grid.tables)
            tables = grid.tables.reshape(*counts, -1, 1)
        return Encoded(form, weight.from_matrix(codes), scales, tables, error)

    def estimate_error(self, form: Form, rows: int) -> float:
        """The error, from about that many rows. The form must not have a table for each group."""
        sample = self._matrix[:: max(1, len(self._matrix) // rows)]
        return self._round(form, sample, is_final=False)[2] * len(self._matrix) / len(sample)

    def _round(self, form: Form, matrix: Array, *, is_final: bool) -> tuple[Grid, Array, float]:
        feedback = None
        if form.calibrate and self._moments is not None:
            feedback = self._rotated_feedback if form.rotate else self._feedback
        if form.rotate:
            matrix = rotate_columns(matrix, self._weight)
        importance = feedback.importance if feedback else np.ones(matrix.shape[1])
        grid = form.method.fit(matrix, form.layout(self._weight), self._weight.dtype, importance)
        if feedback and form.channel_scales and is_final:
            grid, rounded = with_best_scales(matrix, grid, feedback)
        else:
            rounded = round_matrix(matrix, grid, feedback)
        return grid, rounded.codes.astype(grid.dtype), float(rounded.errors.sum())

    @cached_property
    def _feedback(self) -> Feedback:
        assert self._moments is not None
        return Feedback.of(self._moments)

    @cached_property
    def _rotated_feedback(self) -> Feedback:
        assert self._moments is not None
        half_way = rotate_columns(self._moments, self._weight)
        return Feedback.of(rotate_columns(half_way.T, self._weight))


def stored_bytes(weight: LayerWeight, form: Form, *, sharers: int) -> float:
    """The size of its arrays. The offsets are zeros, which `sharers` weights of one shape share."""
    layout, bits = form.layout(weight), dtypes.bits(form.method.dtype)
    scales, floats = weight.size // weight.columns * layout.scales_per_row, weight.dtype.itemsize
    offsets = scales * (floats + (0 if layout.tables else bits / 8)) / sharers
    return weight.size * bits / 8 + (scales + (layout.tables << bits)) * floats + offsets


def replace_weights(module: Module, encoded: Sequence[tuple[LayerWeight, Encoded]]) -> None:
    # Remove the float weights first, so that the codes can take their names.
    module.resources.keep_only(set(module.resources) - {weight.name for weight, _ in encoded})
    for weight, result in encoded:
        if result.form.rotate:
            rotate_layers(module, weight)
        for constant in weight.constants:
            with rewriting(module, constant):
                expanded = result.build(weight.name)
            replace(constant, [expanded.value])
    if any(result.form.rotate for _, result in encoded):
        eliminate_common_subexpressions(module)  # Layers with one input share its rotation.
    eliminate_dead_code(module)
