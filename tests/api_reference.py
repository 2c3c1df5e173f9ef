"""Prints docs/api.md from the public packages' `__all__`, signatures and docstrings."""

import ast
import inspect
import itertools
import re
import sys
import textwrap
from importlib import import_module

PACKAGES = [
    "corelane",
    "corelane.errors",
    "corelane.runtime",
    "corelane.compression",
    "corelane.budget",
    "corelane.profile",
    "corelane.metal",
    "corelane_torch",
    "corelane_torch.composite_ops",
    "corelane_testing",
    "corelane_compat",
    "corelane.units",
    "corelane.ir.builder",
]
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


def page():
    lines = [
        "# API reference",
        "",
        "This page lists every public name. `make reference` generates it from the source.",
        "",
        " · ".join(f"[{name}](#{name.replace('.', '')})" for name in PACKAGES),
    ]
    homes = {}
    for package in map(import_module, PACKAGES):
        lines += ["", f"## {package.__name__}", "", inspect.getdoc(package), ""]
        entries = [(name, getattr(package, name)) for name in package.__all__]
        classes = []
        for name, value in entries:
            if not inspect.isclass(value):
                lines.append(describe(name, value))
            elif homes.setdefault(value, package.__name__) != package.__name__:
                lines.append(item(name, f"The same as `{homes[value]}.{name}`."))
            elif issubclass(value, Exception):
                bases = ", ".join(base.__name__ for base in value.__bases__)
                lines.append(item(f"class {name}({bases})", value.__doc__))
            else:
                classes += ["", f"### {name}", "", *describe_class(definition(value))]
        lines += classes
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


def definition(value):
    """The syntax tree of a function or class. Unlike `inspect`, it keeps type aliases."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def item(code, text):
    indented = inspect.cleandoc(text or "").replace("\n", "\n  ").replace("\n  \n", "\n\n")
    return f"- `{code}`" + (f" — {indented}" if text else "")


def describe(name, value):
    if inspect.isfunction(value := inspect.unwrap(value)):
        return item(signature(name, definition(value)), value.__doc__)
    return item(f"{name} = {unqualified(value)}", docstring_of_constant(name, value))


def docstring_of_constant(name, value):
    """The string that follows the constant's assignment, in the module that defines it."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("corelane") and vars(module).get(name) is value:
            body = ast.parse(inspect.getsource(module)).body
            for assigned, _, docstring in assignments(body, in_method=False):
                if assigned == name and docstring:
                    return docstring
    return None


def unqualified(value):
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", str(value))


def signature(name, function):
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    result = function.returns and ast.unparse(function.returns)
    if "property" in decorators or "cached_property" in decorators:
        return f"{name}: {result}"
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    parameters = re.sub(r"(: [^=]+)=", r"\1 = ", parameters)
    if "asynccontextmanager" in decorators:
        return f"async with {name}({parameters}) as {ast.unparse(function.returns.slice)}"
    prefix = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
    return f"{prefix}{name}({parameters})" + (
        f" -> {result}" if result not in (None, "None") else ""
    )


def describe_class(cls):
    yield from (ast.get_docstring(cls) or "", "")
    yield from attributes(cls.body, in_method=False)
    # A docstring that says where instances "come from" marks the constructor as internal.
    hides_constructor = re.search(r"\bcomes?\s+from\b", ast.get_docstring(cls) or "")
    for node in cls.body:
        if not isinstance(node, FUNCTIONS):
            continue
        if node.name == "__init__":
            if not hides_constructor:
                yield item(signature(cls.name, node), ast.get_docstring(node))
            yield from attributes(node.body, in_method=True)
        elif node.name == "__call__" or not node.name.startswith("_"):
            on_class = {"classmethod", "staticmethod"} & set(map(ast.unparse, node.decorator_list))
            name = f"{cls.name}.{node.name}" if on_class else node.name
            yield item(signature(name, node), ast.get_docstring(node))


def attributes(body, *, in_method):
    """A list item for each public field or enum member."""
    for name, code, docstring in assignments(body, in_method=in_method):
        if not name.startswith("_"):
            yield item(code, docstring)


def assignments(body, *, in_method):
    """Yield (name, code, docstring) for each assignment. In a method, locals are skipped."""
    for node, following in itertools.pairwise([*body, None]):
        match node:
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]) if not in_method:
                code = ast.unparse(node)
            case ast.AnnAssign(ast.Attribute(attr=name)) | ast.Assign([ast.Attribute(attr=name)]):
                code = name
            case _:
                continue
        match following:
            case ast.Expr(ast.Constant(str(docstring))):
                yield name, code, docstring
            case _:
                yield name, code, None


if __name__ == "__main__":
    print(page(), end="")
