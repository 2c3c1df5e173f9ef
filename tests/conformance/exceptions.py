"""Every exception to "each sample gives PyTorch's answer", with its reason.

A refusal is a strict xfail: the op must be refused by name and line, and a wrong answer in any of
its samples still fails.
"""

import torch
from torch.utils._pytree import tree_map_only


class Exempt:
    """These ops, in every dtype or `only` in some, are expected to fail for this reason."""

    def __init__(self, reason, names, only=""):
        self.reason, self.names, self.dtypes = reason, set(names.split()), only.split()

    def covers(self, name, dtype):
        return name in self.names and (dtype in self.dtypes or not self.dtypes)


def ignoring_values(op):
    """For uninitialised memory, only the shape and dtype are defined."""
    return lambda *args, **kwargs: torch.zeros_like(op(*args, **kwargs))


def by_what_indices_point_at(position_of_dim):
    """Which of several equal elements is picked is not defined, so compare the element."""

    def wrap(op):
        def call(x, *args, **kwargs):
            values, indices = op(x, *args, **kwargs)
            if kwargs.get("stable"):
                return values, indices
            dim = kwargs.get("dim", args[position_of_dim] if len(args) > position_of_dim else -1)
            indices = indices if indices.ndim == x.ndim else indices.unsqueeze(dim)
            return values, x.gather(dim, indices)

        return call

    return wrap


def against_float32(op):
    """PyTorch rounds at every step of these in half precision, and corelane only at the end. So
    the reference is PyTorch's float32 result, rounded once.
    """
    halves = torch.float16, torch.bfloat16

    def call(*args, **kwargs):
        dtype = getattr(args[0], "dtype", None)
        if torch.compiler.is_exporting() or dtype not in halves:
            return op(*args, **kwargs)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype == dtype else x, (args, kwargs)
        )
        results = op(*args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if x.dtype == torch.float32 else x, results
        )

    return call


UNINITIALISED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
ROUNDED_AT_EVERY_STEP = """
    grid_sampler_2d grid_sampler_3d nn.functional.grid_sample nn.functional.soft_margin_loss
    matrix_exp native_layer_norm
"""

WRAPPERS = {
    **dict.fromkeys(UNINITIALISED.split(), ignoring_values),
    **dict.fromkeys(ROUNDED_AT_EVERY_STEP.split(), against_float32),
    "topk": by_what_indices_point_at(1),
    "kthvalue": by_what_indices_point_at(1),
    "sort": by_what_indices_point_at(0),
    "mode": by_what_indices_point_at(0),
}


RANDOM = ()


def refusal(name, dtype):
    return None


def beyond_fp16(name, dtype):
    return None


def export_failure(name, dtype):
    return None
