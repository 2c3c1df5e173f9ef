"""How an op is declared, and what follows from a declaration: verification, roles, dtypes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, OpResult, OpTraits, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from corelane.errors import IRError
from corelane.ir import dtypes
from corelane.ir.composites import Composite, CompositeDef
from corelane.ir.dtypes import Array, DType
from corelane.ir.ops import syntax
from corelane.ir.types import Spec, TensorType, spec_of

_MAX_SIZES = 64

OPS: dict[str, type[Op]] = {}
"""Every op of the dialect, by its full name."""


class Role(Enum):
    """What an operand is for, which decides the form in which a kernel gets it."""

    DATA = auto()
    """A tensor to compute with, in the op's compute dtype."""

    SELECTOR = auto()
    """A tensor of indices or conditions, in its own dtype."""

    SIZES = auto()
    """A short vector of integers, which may be known only at run time."""

    SETTING = auto()
    """A constant, such as an axis, as a Python number or sequence."""


class Values(Enum):
    """The values of an operand for which an op is defined. Generated programs keep to them.

    The axes that they refer to are those of the op's first `DATA` operand.
    """

    ANY = auto()
    AXIS = auto()
    """An axis, or in a vector, distinct axes. A negative one counts from the end."""

    PERMUTATION = auto()
    """Every axis once."""

    POSITIVE = auto()
    """Counts from 1, such as strides."""

    AMOUNT = auto()
    """Counts from 0, such as padding."""

    BOUND = auto()
    """Positions, which may be negative or past the end."""

    END = auto()
    """As `BOUND`, where a range stops."""

    SAME_COUNT = auto()
    """A shape with as many elements."""

    BROADCAST = auto()
    """A shape that the operand broadcasts to."""

    INDEX = auto()
    """Positions within the indexed axes. A negative one counts from the end."""

    DISTINCT_INDEX = auto()
    """As `INDEX`. Unless the op combines them, no element is named twice."""

    DIVISOR = auto()
    """Any float, or an integer other than 0."""

    SCALE = auto()
    """Positive and finite."""

    ZERO_POINT = auto()
    """Any integer, or for floats, a constant 0."""

    OFFSET = auto()
    """Any number, but a constant 0 if the zero point is a float."""


@dataclass(frozen=True)
class Operand:
    """What an op accepts in one position, and what its type rule is given for it.

    A `constant` operand reaches type rules and kernels as a Python number or list. A `sizes`
    operand may be computed at run time: rules get a list with `None` for each unknown element.
    Any other reaches rules as its `Spec`, and so does a constant that may be `stored` as a weight.
    """

    dtypes: frozenset[DType]
    rank: int | None = None
    constant: bool = False
    sizes: bool = False
    variadic: bool = False
    stored: bool = False
    selects: bool = False
    values: Values = Values.ANY

    def of(self, values: Values) -> Operand:
        """The same kind of operand, with these values."""
        return replace(self, values=values)

    @property
    def role(self) -> Role:
        if self.constant and not self.stored:
            return Role.SETTING
        return Role.SIZES if self.sizes else Role.SELECTOR if self.selects else Role.DATA


@dataclass(frozen=True)
class Modes:
    """The choices of an op's one enumerated attribute."""

    keyword: str
    choices: tuple[str, ...]
    default: str | None = None


SI32, UI32 = frozenset({dtypes.int32}), frozenset({dtypes.uint32})
TENSOR = Operand(dtypes.ANY)
REALS = Operand(dtypes.REAL)
FLOATS = Operand(dtypes.FLOAT)
BOOLS = Operand(dtypes.BOOL)
INDICES = Operand(SI32, selects=True, values=Values.INDEX)
CONDITION = Operand(dtypes.BOOL, selects=True)
AXIS = Operand(SI32, rank=0, constant=True, values=Values.AXIS)
AXES = Operand(SI32, rank=1, constant=True, values=Values.AXIS)
COUNT = Operand(UI32, rank=0, constant=True, values=Values.POSITIVE)
COUNTS = Operand(UI32, rank=1, constant=True, values=Values.POSITIVE)
FLAG = Operand(dtypes.BOOL, rank=0, constant=True)
SIGNED_SIZES = Operand(SI32, rank=1, sizes=True, values=Values.BOUND)
SIZES = Operand(UI32, rank=1, sizes=True, values=Values.AMOUNT)


class Op(Operation):
    """An op of the `coreai` dialect. Giving a subclass a `name` registers it."""

    traits: ClassVar[OpTraits] = traits_def()

    signature: ClassVar[Mapping[str, Operand]] = {}
    infer: ClassVar[Callable[..., Spec]]
    """The type rule: from the operands, as `Operand` describes, to the result's spec."""

    syntax: ClassVar[str] = syntax.FUNCTION
    modes: ClassVar[Modes | None] = None
    is_view: ClassVar[bool] = False
    """Whether a unit may give the result the first operand's memory."""

    only_moves: ClassVar[bool] = False
    """Whether every element of the result is a copy of some element of an operand."""

    can_overflow: ClassVar[bool] = False
    """Whether the result can leave the range of its dtype, and so may be marked as narrowed."""

    def __init_subclass__(cls, *, in_dialect: bool = True) -> None:
        if in_dialect and "name" in vars(cls):
            OPS[cls.name] = cls

    @classmethod
    def assemble(
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        *,
        mode: str | None = None,
        narrowed: bool = False,
        regions: Sequence[Region] = (),
    ) -> Self:
        """Make the op without checking it."""
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties={} if mode is None else {"mode": StringAttr(mode)},
            attributes={syntax.NARROWED: UnitAttr()} if narrowed else {},
            regions=regions,
        )

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def mode(self) -> str | None:
        mode = self.properties.get("mode")
        if isinstance(mode, StringAttr):
            return mode.data
        return self.modes.default if self.modes else None

    @property
    def narrowed(self) -> bool:
        """Whether the source computed this in 64 bits, so that overflow is an error."""
        return syntax.NARROWED in self.attributes

    @property
    def does_arithmetic(self) -> bool:
        """Whether it computes new values, and does not only move existing ones."""
        return not (self.is_view or self.only_moves or self.mode == "update")

    @property
    def roles(self) -> list[Role]:
        """The role of each operand."""
        if not self.signature:
            return [Role.DATA] * len(self.operands)
        return [kind.role for _, kind in self.operand_kinds(len(self.operands))]

    @property
    def compute_dtypes(self) -> list[DType]:
        """The dtype to convert each operand to before computing.

        Arithmetic on half precision is done in float32, and that of a narrowed op in 64 bits.
        The result is then converted once, to its declared dtype.
        """

        def widened(dtype: DType) -> DType:
            dtype = dtypes.accumulator(dtype) if self.does_arithmetic else dtype
            return dtypes.WIDENED.get(dtype, dtype) if self.narrowed else dtype

        given = zip((spec_of(value).dtype for value in self.operands), self.roles, strict=True)
        return [widened(dtype) if role is Role.DATA else dtype for dtype, role in given]

    @property
    def literal(self) -> Array | None:
        """The result, if the op is a constant that is written out in the program."""
        return None

    @property
    def stored_count(self) -> int | None:
        """How many elements the result stores, if it is sparse."""
        return None

    @property
    def composite(self) -> Composite | None:
        """The declaration of the composite that the op calls, if it is a call."""
        return None

    @property
    def definition(self) -> CompositeDef[..., Any] | None:
        """The built-in composite that the op calls, as in `op.definition is b.rms_norm`."""
        return self.composite.definition if self.composite else None

    @property
    def label(self) -> str:
        """The op's name for messages. For a call, it is the composite's name."""
        return self.composite.name if self.composite else self.name

    @property
    def short_label(self) -> str:
        """The label without the dialect's prefix."""
        return self.label if self.composite else self.name.rpartition(".")[2]

    @property
    def plain_label(self) -> str:
        """The short label as a user would say it: `add` for `broadcasting_add`."""
        return self.short_label.removeprefix("broadcasting_")

    @property
    def has_effects(self) -> bool:
        """Whether the op matters even if nothing uses its results."""
        return False

    def known_elements(self) -> list[int | None] | None:
        """What can be told of the elements of an integer vector or scalar result."""
        return None

    @classmethod
    def operand_kinds(cls, count: int) -> list[tuple[str, Operand]]:
        kinds = list(cls.signature.items())
        if kinds and kinds[-1][1].variadic:
            kinds += kinds[-1:] * (count - len(kinds))
        if len(kinds) != count:
            raise IRError(f"expected {len(kinds)} operands, got {count}")
        return kinds

    @classmethod
    def result_spec(cls, operands: Sequence[SSAValue]) -> Spec:
        """Check the operands against the signature, and apply the type rule."""
        kinds = cls.operand_kinds(len(operands))
        return cls.infer(*(_describe(v, *kind) for v, kind in zip(operands, kinds, strict=True)))

    def check(self) -> None:
        """Raise `IRError` if the op breaks its declaration."""
        if self.mode not in (self.modes.choices if self.modes else (None,)):
            raise IRError(f"{self.mode!r} is not one of its modes")
        if self.narrowed and not self.can_overflow:
            raise IRError("it cannot be marked as narrowed")
        expected = self.result_spec(self.operands)
        if not expected.admits(self.declared_spec()):
            raise IRError(f"its result is {expected}, not {self.declared_spec()}")

    def declared_spec(self) -> Spec:
        if len(self.results) != 1 or not isinstance(self.result.type, TensorType):
            raise IRError("it must have one tensor as its result")
        return self.result.type.data

    def print(self, printer: Printer) -> None:
        syntax.print_op(self, printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)


def literal_of(value: SSAValue) -> Array | None:
    return value.owner.literal if isinstance(value.owner, Op) else None


def known_elements(value: SSAValue) -> list[int | None]:
    """The elements of an integer vector or scalar, with `None` for those only known at run time."""
    size = value.type.data.size if isinstance(value.type, TensorType) else None
    if size is None or size > _MAX_SIZES:
        raise IRError(f"a vector of sizes must have a static length of at most {_MAX_SIZES}")
    # Not for an empty one: concats of those could double the work at every step.
    known = value.owner.known_elements() if size and isinstance(value.owner, Op) else None
    return [None] * size if known is None else known


def same_dtype(*specs: Spec) -> DType:
    if any(spec.dtype != specs[0].dtype for spec in specs):
        raise IRError(f"dtypes differ: {', '.join(str(spec.dtype) for spec in specs)}")
    return specs[0].dtype


def require(condition: object, problem: str) -> None:
    if not condition:
        raise IRError(problem)


def _describe(value: SSAValue, name: str, kind: Operand) -> Any:
    if not isinstance(value.type, TensorType):
        raise IRError(f"`{name}` must be a tensor, not {value.type}")
    spec = value.type.data
    if spec.dtype not in kind.dtypes:
        raise IRError(f"`{name}` cannot be {spec.dtype}")
    if kind.rank is not None and len(spec.shape) != kind.rank:
        raise IRError(f"`{name}` must have rank {kind.rank}, but is {spec}")
    if kind.stored:
        require(isinstance(value.owner, OPS["coreai.constant"]), f"`{name}` must be a constant")
        return spec
    if kind.constant:
        literal = literal_of(value)
        if literal is None:
            raise IRError(f"`{name}` must be a constant")
        return literal.tolist()
    return known_elements(value) if kind.sizes else spec
