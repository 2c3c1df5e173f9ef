"""Ops that compute each element from the elements at the same position."""

from xdsl.ir import SSAValue

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import (
    BOOLS,
    CONDITION,
    FLOATS,
    REALS,
    TENSOR,
    Modes,
    Op,
    Operand,
    Values,
    known_elements,
    require,
    same_dtype,
)
from corelane.ir.types import Spec, broadcast_shapes, spec_of, unify

_INEXACT = Operand(dtypes.FLOAT | dtypes.COMPLEX)
_NUMBERS = Operand(dtypes.NUMBER)
_BITS = Operand(dtypes.INTEGER | dtypes.BOOL)
_FLOAT32 = Operand(frozenset({dtypes.float32}))


class Cast(Op):
    """Convert to the result's dtype. Floats truncate to integers, and any non-zero is true."""

    name = "coreai.cast"
    signature = {"input": TENSOR}
    syntax = "$operands : $types to $results$mark"
    can_overflow = True

    @staticmethod
    def infer(x: Spec) -> Spec:
        return x

    def check(self) -> None:
        source, target = self.result_spec(self.operands), self.declared_spec()
        unify(source.shape, target.shape)
        require(target.dtype in dtypes.ANY, f"use quantize to make a {target}")
        require(source.dtype not in dtypes.COMPLEX - {target.dtype}, "use real_part on complex")

    def known_elements(self) -> list[int | None] | None:
        source: SSAValue = self.operands[0]
        index_types = {dtypes.int32, dtypes.uint32}
        is_index = {spec_of(source).dtype, spec_of(self.result).dtype} <= index_types
        if not is_index or spec_of(source).size is None:
            return None
        return [n if n is not None and 0 <= n < 2**31 else None for n in known_elements(source)]


class Unary(Op):
    signature = {"x": FLOATS}
    syntax = syntax.ARROW

    @staticmethod
    def infer(x: Spec) -> Spec:
        return x


class Abs(Unary):
    """The absolute value."""

    name = "coreai.abs"
    signature = {"x": REALS}
    can_overflow = True


class Round(Unary):
    """The nearest integer, with ties to even."""

    name = "coreai.round"


class Sqrt(Unary):
    """The square root."""

    name = "coreai.sqrt"


class Rsqrt(Unary):
    """`1 / sqrt(x)`."""

    name = "coreai.rsqrt"


class Exp(Unary):
    """`e ** x`."""

    name = "coreai.exp"
    signature = {"x": _INEXACT}
    can_overflow = True


class Log(Unary):
    """The natural logarithm."""

    name = "coreai.log"
    signature = {"x": _INEXACT}


class Erf(Unary):
    """The error function."""

    name = "coreai.erf"


class Sin(Unary):
    """The sine."""

    name = "coreai.sin"
    signature = {"x": _INEXACT}


class Cos(Unary):
    """The cosine."""

    name = "coreai.cos"
    signature = {"x": _INEXACT}


class Tan(Unary):
    """The tangent."""

    name = "coreai.tan"
    signature = {"x": _INEXACT}


class Asin(Unary):
    """The inverse sine."""

    name = "coreai.asin"


class Acos(Unary):
    """The inverse cosine."""

    name = "coreai.acos"


class Atan(Unary):
    """The inverse tangent."""

    name = "coreai.atan"


class Sinh(Unary):
    """The hyperbolic sine."""

    name = "coreai.sinh"
    signature = {"x": _INEXACT}
    can_overflow = True


class Cosh(Unary):
    """The hyperbolic cosine."""

    name = "coreai.cosh"
    signature = {"x": _INEXACT}
    can_overflow = True


class Tanh(Unary):
    """The hyperbolic tangent."""

    name = "coreai.tanh"


class Asinh(Unary):
    """The inverse hyperbolic sine."""

    name = "coreai.asinh"


class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    name = "coreai.acosh"


class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    name = "coreai.atanh"


class Not(Unary):
    """Logical negation."""

    name = "coreai.not"
    signature = {"x": BOOLS}


class Relu(Unary):
    """`maximum(x, 0)`."""

    name = "coreai.relu"
    signature = {"x": REALS}
    syntax = syntax.FUNCTION


class Sigmoid(Unary):
    """`1 / (1 + exp(-x))`."""

    name = "coreai.sigmoid"
    syntax = syntax.FUNCTION


class Silu(Unary):
    """`x * sigmoid(x)`."""

    name = "coreai.silu"
    syntax = syntax.FUNCTION


class Gelu(Unary):
    """`x` times the normal distribution function of `x`, or its tanh approximation."""

    name = "coreai.gelu"
    modes = Modes("approximate", ("none", "tanh"), default="none")


class RealPart(Op):
    """The real part."""

    name = "coreai.real_part"
    signature = {"input": Operand(dtypes.COMPLEX)}

    @staticmethod
    def infer(z: Spec) -> Spec:
        return Spec(z.shape, dtypes.float32)


class ImaginaryPart(Op):
    """The imaginary part."""

    name = "coreai.imaginary_part"
    signature = RealPart.signature
    infer = staticmethod(RealPart.infer)


class CreateComplex(Op):
    """Complex numbers from real and imaginary parts of one shape."""

    name = "coreai.create_complex"
    signature = {"real": _FLOAT32, "imaginary": _FLOAT32}

    @staticmethod
    def infer(real: Spec, imaginary: Spec) -> Spec:
        return Spec(unify(real.shape, imaginary.shape), dtypes.complex64)


class Binary(Op):
    signature = {"x": REALS, "y": REALS}
    syntax = syntax.FUNCTION_WITH_ATTRIBUTES

    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shapes(x.shape, y.shape), same_dtype(x, y))


class Arithmetic(Binary):
    signature = {"x": _NUMBERS, "y": _NUMBERS}
    can_overflow = True


class Add(Arithmetic):
    """`x + y`. Integers wrap."""

    name = "coreai.decomposable.broadcasting_add"


class Sub(Arithmetic):
    """`x - y`. Integers wrap."""

    name = "coreai.decomposable.broadcasting_sub"


class Mul(Arithmetic):
    """`x * y`. Integers wrap."""

    name = "coreai.decomposable.broadcasting_mul"


class Divide(Arithmetic):
    """`x / y`. Integers round toward zero, and integer division by zero is an error."""

    name = "coreai.decomposable.broadcasting_divide"
    signature = {"x": _NUMBERS, "y": _NUMBERS.of(Values.DIVISOR)}


class FloorDivide(Arithmetic):
    """`floor(x / y)`, exact for integers."""

    name = "coreai.decomposable.broadcasting_floor_divide"
    signature = {"x": REALS, "y": REALS.of(Values.DIVISOR)}


class Pow(Arithmetic):
    """`x ** y`. A negative power of an integer truncates toward zero."""

    name = "coreai.decomposable.broadcasting_pow"
    signature = Binary.signature


class Modulo(Binary):
    """The remainder of truncating division: it has the sign of `x`."""

    name = "coreai.decomposable.broadcasting_modulo"
    signature = FloorDivide.signature


class Maximum(Binary):
    """The larger element, or NaN if either is NaN."""

    name = "coreai.decomposable.broadcasting_maximum"


class Minimum(Binary):
    """The smaller element, or NaN if either is NaN."""

    name = "coreai.decomposable.broadcasting_minimum"


class And(Binary):
    """Logical and."""

    name = "coreai.decomposable.broadcasting_and"
    signature = {"x": BOOLS, "y": BOOLS}


class Or(Binary):
    """Logical or."""

    name = "coreai.decomposable.broadcasting_or"
    signature = And.signature


class Xor(Binary):
    """Logical exclusive or."""

    name = "coreai.decomposable.broadcasting_xor"
    signature = And.signature


class BitwiseAnd(Binary):
    """Bitwise and."""

    name = "coreai.decomposable.broadcasting_bitwise_and"
    signature = {"x": _BITS, "y": _BITS}


class BitwiseOr(Binary):
    """Bitwise or."""

    name = "coreai.decomposable.broadcasting_bitwise_or"
    signature = BitwiseAnd.signature


class BitwiseXor(Binary):
    """Bitwise exclusive or."""

    name = "coreai.decomposable.broadcasting_bitwise_xor"
    signature = BitwiseAnd.signature


class Comparison(Binary):
    signature = {"x": TENSOR, "y": TENSOR}

    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(Binary.infer(x, y).shape, dtypes.bool_)


class Equal(Comparison):
    """`x == y`."""

    name = "coreai.decomposable.broadcasting_equal"


class NotEqual(Comparison):
    """`x != y`."""

    name = "coreai.decomposable.broadcasting_not_equal"


class Greater(Comparison):
    """`x > y`."""

    name = "coreai.decomposable.broadcasting_greater"
    signature = {"x": Operand(dtypes.REAL | dtypes.BOOL), "y": Operand(dtypes.REAL | dtypes.BOOL)}


class Where(Op):
    """`x` where the condition holds, and `y` elsewhere."""

    name = "coreai.decomposable.broadcasting_where"
    signature = {"condition": CONDITION, "x": TENSOR, "y": TENSOR}
    only_moves = True

    @staticmethod
    def infer(condition: Spec, x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shapes(condition.shape, x.shape, y.shape), same_dtype(x, y))
