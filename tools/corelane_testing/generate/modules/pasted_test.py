"""Write a failing example as a test that the user can paste."""

import ast
import copy
import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from corelane_testing.filecheck.writing import margin_of
from corelane_testing.sources.call_sites import CallSite
from corelane_testing.validate.calls import Call

_MARK = "__failing_test__"


def write_test(
    site: CallSite | None,
    calls: Sequence[Call],
    dtype: torch.dtype | None,
    given: Collection[str],
    added: Mapping[str, Any],
) -> str:
    """The user's own test function, with a plain op test in place of its call of `explore`.

    `dtype` is what to convert the model to. The `given` options are copied from the source, and
    the `added` ones are written out. What the source does not show is named after its parameter.
    """
    node = site and site.argument(0, "model")
    model = ast.unparse(node) if node else "model"
    if dtype:
        model = model if isinstance(node, ast.Call | ast.Name | None) else f"({model})"
        model = f"{model}.to({dtype})"
    arguments = [model, "calls=[\n" + "".join(f"    {_call_text(x)},\n" for x in calls) + "]"]
    arguments += [f"{name}={_option_text(site, name)}" for name in given if name not in added]
    arguments += [f"{name}={value!r}" for name, value in added.items()]
    body = textwrap.indent("".join(f"{text},\n" for text in arguments), "    ")
    test = f"OpTest(\n{body}).assert_matches_eager()"
    imports = "import torch\nfrom corelane_testing import Call, OpTest\n\n\n"
    return imports + _within_function(site, test)


def _option_text(site: CallSite | None, name: str) -> str:
    passed = {keyword.arg: keyword.value for keyword in site.call.keywords} if site else {}
    if name not in passed and None in passed:  # It is in a `**options`.
        return ast.unparse(ast.Subscript(passed[None], ast.Constant(name)))
    return ast.unparse(passed[name]) if name in passed else name


def _within_function(site: CallSite | None, test: str) -> str:
    if not site or isinstance(function := site.scopes[0], ast.Module):
        return "def test_shrunk():\n" + textwrap.indent(test, "    ")
    function = copy.deepcopy(function, {id(site.call): ast.Name(_MARK)})
    function.name += "_shrunk"
    while not any(getattr(node, "id", None) == _MARK for node in ast.walk(function.body[-1])):
        if len(function.body) == 1:
            break
        function.body.pop()
    before, _, after = ast.unparse(function).partition(_MARK)
    return before + textwrap.indent(test, margin_of(before.rpartition("\n")[2])).lstrip() + after


def _call_text(call: Call) -> str:
    arguments = [_literal(call.inputs)]
    if call.entry_point != "main":
        arguments.append(f"entry_point={call.entry_point!r}")
    if call.dynamic_shapes:
        arguments.append(f"dynamic_shapes={_literal(call.dynamic_shapes)}")
    if call.export_only:
        arguments.append("export_only=True")
    return f"Call({', '.join(arguments)})"


def _literal(value: Any) -> str:
    match value:
        case torch.Tensor():
            return _tensor_literal(value)
        case Mapping():
            return "{" + ", ".join(f"{k!r}: {_literal(x)}" for k, x in value.items()) + "}"
        case tuple():
            return "(" + ", ".join(map(_literal, value)) + ("," if len(value) == 1 else "") + ")"
        case list():
            return "[" + ", ".join(map(_literal, value)) + "]"
        case float() if not math.isfinite(value):
            return f"{'-' if value < 0 else ''}torch.{'nan' if math.isnan(value) else 'inf'}"
        case complex():
            return f"complex({_literal(value.real)}, {_literal(value.imag)})"
        case torch.export.Dim():
            return _dim_literal(value)
        case _ if isinstance(value, type(torch.export.Dim.AUTO)):
            return f"torch.export.Dim.{value.type.name}"
    return repr(value)


def _dim_literal(dim: Any) -> str:
    if hasattr(dim, "root"):
        return str(dim.__name__).replace(dim.root.__name__, _dim_literal(dim.root))
    maximum = f", max={dim.max}" if isinstance(dim.max, int) else ""
    return f"torch.export.Dim({dim.__name__!r}, min={dim.min}{maximum})"


def _tensor_literal(x: torch.Tensor) -> str:
    if not x.is_contiguous():
        order = list(x.dim_order())
        back = [order.index(axis) for axis in range(x.ndim)]
        return f"{_tensor_literal(x.permute(order).contiguous())}.permute({back})"
    numbers = [_shortest(n, x.dtype) for n in x.flatten().tolist()]
    is_default = x.numel() and x.dtype in (torch.float32, torch.int64, torch.bool)
    dtype = "" if is_default else f", dtype={x.dtype}"
    if x.numel() != 1 and len(set(map(repr, numbers))) <= 1:
        return f"torch.full({list(x.shape)}, {_literal(numbers[0] if numbers else 0)}{dtype})"
    for size in reversed(x.shape):
        numbers = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    return f"torch.tensor({_literal(numbers[0])}{dtype})"


def _shortest(number: Any, dtype: torch.dtype) -> Any:
    """The number with the fewest digits that is the same in `dtype`."""
    if not isinstance(number, float) or not math.isfinite(number):
        return number
    shorter = (float(f"{number:.{digits}g}") for digits in range(1, 18))
    return next(n for n in shorter if torch.tensor(n, dtype=dtype).item() == number)
