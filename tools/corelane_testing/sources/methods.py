"""A method of a module as a module of its own, since export takes only `forward`."""

import inspect
from types import FunctionType, MethodType
from typing import Any

import torch


def as_module(method: MethodType) -> torch.nn.Module:
    """A module whose `forward` is this bound method. The method's owner is its `model`."""
    function = _named_forward(method.__func__)

    class Method(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = method.__self__

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(self.model, *args, **kwargs)

        # Export names the inputs, and matches dynamic shapes to them, by the signature.
        forward.__signature__ = inspect.signature(method.__func__)  # type: ignore[attr-defined]

    return Method()


def _named_forward(function: Any) -> Any:
    """A copy, as export records source lines only in functions that have this name."""
    if not isinstance(function, FunctionType):
        return function
    code = function.__code__.replace(co_name="forward")
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
