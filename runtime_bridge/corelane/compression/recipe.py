"""The choices that make a compressed program, and their TOML file."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from corelane.assets.atomic_write import write_text
from corelane.assets.toml_files import read_toml
from corelane.compression import schemes
from corelane.compression.forms import BLOCK_SIZE, Form
from corelane.compression.precision import half_dtype
from corelane.compression.rules import CompressionError, choose

UNCOMPRESSED = "none"

_HEADER = """\
# A recipe for `corelane compress --recipe` and `corelane convert --recipe`. It may be edited.
# Ops are named as "MODULE FILE:LINE KIND() #NUMBER", where any of the parts may be left out.

"""
_LARGEST_EXPONENT = 100


class WeightRule(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A form for some weights. The other fields are those of `Form`."""

    scheme: str
    """One of `SCHEMES`, or "none"."""

    block_size: Annotated[int, Meta(ge=1)] | None = None
    channel_scales: bool = False
    rotate: bool = False
    calibrate: bool = False
    names: Annotated[list[str], Meta(min_length=1)]
    """Each is the name of a weight, or names ops and stands for the weights that they use."""

    def __post_init__(self) -> None:
        self.scheme = self.scheme.lower()
        method = choose({**schemes.BY_NAME, UNCOMPRESSED: None}, self.scheme, "scheme")
        for key, is_given, applies in (
            ("block_size", self.block_size, isinstance(method, schemes.Linear) and method.by_block),
            ("channel_scales", self.channel_scales, isinstance(method, schemes.Palette)),
            ("rotate", self.rotate, method),
            ("calibrate", self.calibrate, method),
        ):
            if is_given and not applies:
                raise CompressionError(f"{key} does not apply to the scheme {self.scheme}")

    @classmethod
    def of(cls, form: Form, names: list[str]) -> Self:
        fields: dict[str, Any] = msgspec.structs.asdict(form)
        fields["block_size"] = form.block_size if form.has_blocks else None
        return cls(**fields, names=names)

    @property
    def form(self) -> Form | None:
        if self.scheme == UNCOMPRESSED:
            return None
        block_size = self.block_size or BLOCK_SIZE
        return Form(self.scheme, block_size, self.channel_scales, self.rotate, self.calibrate)


class Recipe(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """How to compress a program. `corelane fit` writes one, and `apply_recipe` follows it."""

    precision: str | None = None
    """One of `PRECISIONS`, or `None` to keep the dtypes."""

    statistics: Literal["float32", "half"] = "float32"
    """The precision of sums, softmax and integers that become floats."""

    keep: list[str] = []
    """The ops that stay in float32."""

    calibration: str | None = None
    """The file of calls for the weights that have `calibrate`."""

    digest: str | None = None
    """The SHA-256 of the program that the recipe gave when it was written."""

    scale: dict[str, float] = {}
    """By op: the power of two that its result is divided by while it is in half precision."""

    input_scale: dict[str, float] = {}
    """The same, by the name of an input."""

    split: dict[str, list[int]] = {}
    """By the weight of an embedding: the rows at which it is split, into `NAME.part1` and so on."""

    weights: list[WeightRule] = []
    """The last rule that names a weight decides. A weight that none names is not compressed."""

    def __post_init__(self) -> None:
        if self.precision is not None:
            self.precision = self.precision.lower()
            half_dtype(self.precision)
        elif self.keep or self.scale or self.input_scale or self.statistics != "float32":
            raise CompressionError("keep, scale, input_scale and statistics need a precision")
        for name, factor in (*self.scale.items(), *self.input_scale.items()):
            mantissa, exponent = math.frexp(factor)
            if mantissa != 0.5 or abs(exponent) > _LARGEST_EXPONENT:
                raise CompressionError(f"the scale of {name!r} must be a power of two: {factor}")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a TOML file, in which `calibration` is relative to that file.

        Raises `CompressionError`, which names the file and the mistake.
        """
        recipe = read_toml(Path(path), lambda table: msgspec.convert(table, cls), CompressionError)
        if not (recipe.precision or recipe.weights or recipe.split):
            raise CompressionError(f"{path} makes no choice: it needs a precision or [[weights]]")
        if recipe.calibration:
            recipe.calibration = str(Path(path).parent / recipe.calibration)
        return recipe

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the TOML file atomically."""
        calibration = (
            self.calibration
            and Path(os.path.relpath(self.calibration, Path(path).parent)).as_posix()
        )
        text = msgspec.toml.encode(msgspec.structs.replace(self, calibration=calibration)).decode()
        write_text(Path(path), _HEADER + text)
