"""Element-wise ops, each of which is one C++ expression."""

from functools import partial
from typing import Any

from corelane.codegen import views
from corelane.codegen.c_types import literal, value_type
from corelane.codegen.expressions import LIBRARY_CALL_COST, POLYNOMIAL_COST, Tensor, apply, cast
from corelane.codegen.rules.reductions import require_all
from corelane.codegen.rules.table import FUSED, RULES, Context, rule
from corelane.codegen.storing import read, reusable
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder.control_flow import ASSERTION
from corelane.ir.types import spec_of

_TEMPLATES: dict[type[ops.Op], str] = {
    ops.Not: "!{0}",
    ops.Relu: "maximum<T>({0}, 0)",
    ops.Add: "{0} + {1}",
    ops.Sub: "{0} - {1}",
    ops.Mul: "{0} * {1}",
    ops.Maximum: "maximum<T>({0}, {1})",
    ops.Minimum: "minimum<T>({0}, {1})",
    **dict.fromkeys((ops.And, ops.BitwiseAnd), "{0} & {1}"),
    **dict.fromkeys((ops.Or, ops.BitwiseOr), "{0} | {1}"),
    **dict.fromkeys((ops.Xor, ops.BitwiseXor), "{0} ^ {1}"),
    ops.Equal: "{0} == {1}",
    ops.NotEqual: "{0} != {1}",
    ops.Greater: "{0} > {1}",
    ops.Where: "{0} ? {1} : {2}",
}
_ON_FLOATS: dict[type[ops.Op], tuple[str, int]] = {
    ops.Abs: ("__builtin_elementwise_abs({0})", 1),
    ops.Round: ("__builtin_elementwise_roundeven({0})", 1),
    ops.Sqrt: ("__builtin_elementwise_sqrt({0})", 8),
    ops.Rsqrt: ("1 / __builtin_elementwise_sqrt({0})", 12),
    ops.Divide: ("{0} / {1}", 4),
    ops.FloorDivide: ("__builtin_elementwise_floor({0} / {1})", 5),
    ops.Exp: ("exp({0})", POLYNOMIAL_COST),
    ops.Erf: ("erf({0})", POLYNOMIAL_COST),
    ops.Tanh: ("tanh({0})", POLYNOMIAL_COST),
    ops.Sigmoid: ("1 / (1 + exp(-{0}))", POLYNOMIAL_COST),
    ops.Silu: ("{0} / (1 + exp(-{0}))", POLYNOMIAL_COST),
    ops.Pow: ("__builtin_pow({0}, {1})", LIBRARY_CALL_COST),
    ops.Modulo: ("__builtin_fmod({0}, {1})", LIBRARY_CALL_COST),
    **{
        kind: (f"__builtin_{kind.__name__.lower()}({{0}})", LIBRARY_CALL_COST)
        for kind in (
            *(ops.Log, ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan),
            *(ops.Sinh, ops.Cosh, ops.Asinh, ops.Acosh, ops.Atanh),
        )
    },
}
_ON_INTEGERS: dict[type[ops.Op], tuple[str, int]] = {
    ops.Abs: ("{0} < 0 ? -{0} : {0}", 1),
    ops.Round: ("{0}", 0),
    ops.Divide: ("{0} / {1}", 60),
    ops.FloorDivide: ("floor_divide<T>({0}, {1})", 60),
    ops.Modulo: ("remainder<T>({0}, {1})", 60),
    ops.Pow: ("power<T>({0}, {1})", 60),
}
_SMALL_POWERS = {2: "{0} * {0}", 3: "f64({0}) * {0} * {0}", 4: "f64({0}) * {0} * {0} * {0}"}


def _elementwise(kind: type[ops.Op], g: Context, *given: Tensor) -> Tensor:
    dtype = given[-1].dtype
    table = _ON_FLOATS if dtype in dtypes.FLOAT else _ON_INTEGERS
    template, cost = (_TEMPLATES[kind], 1) if kind in _TEMPLATES else table[kind]
    if table is _ON_INTEGERS and kind in (ops.Divide, ops.FloorDivide, ops.Modulo):
        given = tuple(reusable(g, x) for x in given)
        _check_division(g, *views.broadcast_all(g, *given), may_overflow=kind is not ops.Modulo)
    if kind is ops.Pow and dtype in dtypes.FLOAT:
        exponent = ops.literal_of(g.current.operands[1])
        if exponent is not None and exponent.size == 1 and exponent.item() in _SMALL_POWERS:
            template, cost = _SMALL_POWERS[exponent.item()], 4
    result = dtypes.bool_ if issubclass(kind, ops.Comparison) else dtype
    template = template.replace("<T>", f"<{value_type(dtype)}>")
    return apply(template, result, *views.broadcast_all(g, *given), cost=cost)


RULES.update({kind: partial(_elementwise, kind) for kind in _TEMPLATES | _ON_FLOATS})


def _check_division(g: Context, x: Tensor, y: Tensor, *, may_overflow: bool) -> None:
    require_all(g, cast(y, dtypes.bool_), "integer division by zero")
    if may_overflow and x.dtype in dtypes.SIGNED:
        lowest = literal(dtypes.lowest(x.dtype), x.dtype)
        fits = apply(f"{{0}} != {lowest} || {{1}} != -1", dtypes.bool_, x, y)
        require_all(g, fits, "integer division overflows")


@rule(ops.Gelu)
def gelu(g: Context, x: Tensor) -> Tensor:
    template = "gelu_tanh({0})" if g.current.mode == "tanh" else "gelu({0})"
    return apply(template, x.dtype, x, cost=POLYNOMIAL_COST)


@rule(ops.Cast)
def convert(g: Context, x: Tensor) -> Tensor:
    return cast(x, spec_of(g.current.result).dtype)


@FUSED.register(b.floor)
def floor(g: Context, x: Tensor, **_: Any) -> Tensor:
    return apply("__builtin_elementwise_floor({0})", x.dtype, x)


@FUSED.register(b.ceil)
def ceil(g: Context, x: Tensor, **_: Any) -> Tensor:
    return apply("__builtin_elementwise_ceil({0})", x.dtype, x)


@FUSED.register(ASSERTION)
def assertion(g: Context, condition: Tensor, message: str, **_: Any) -> Tensor:
    (holds,) = read(g, condition)
    g.require(str(holds), message)
    return Tensor.full((), True, dtypes.bool_)
