"""PyTorch's OpInfo samples as models for the op-test framework."""

import logging
import random
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import SEED
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

MAIN_DTYPES = ["float32", "float16", "int32", "bool"]
DTYPES = [*MAIN_DTYPES, "bfloat16", "int64", "uint8", "complex64"]
OPS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}


@dataclass
class Sample:
    """One call of an op, split into its tensors and everything else."""

    function: object
    leaves: list
    structure: object

    @property
    def tensors(self):
        return [leaf.detach().clone() for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, tensors):
        tensors = iter(tensors)
        leaves = [next(tensors) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return self.function(*args, **kwargs)

    def __str__(self):
        shown = [
            f"{str(x.dtype)[6:]}{list(x.shape)}" if isinstance(x, torch.Tensor) else x
            for x in self.leaves
        ]
        return str(tree_unflatten(shown, self.structure))


class Batch(torch.nn.Module):
    """Several samples in one model, as exporting has a large fixed cost."""

    def __init__(self, samples):
        super().__init__()
        self.calls = [sample.__call__ for sample in samples]

    def forward(self, tensors):
        return [call(own) for call, own in zip(self.calls, tensors, strict=True)]


def _rounded_to_fp16(x):
    is_wide = isinstance(x, torch.Tensor) and x.dtype in (torch.float32, torch.bfloat16)
    return x.half().to(x.dtype) if is_wide and x.layout == torch.strided else x


def supports(name, dtype):
    return dtype in OPS[name].supported_dtypes("cpu")


def _sample_inputs(op, dtype):
    """As `op.sample_inputs` gives them. That reseeds every device for each, at 10 ms a time."""
    pending = iter(op.sample_inputs_func(op, "cpu", dtype, False))
    while True:
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(SEED)
        if (given := next(pending, None)) is None:
            return
        yield given


def samples_of(name, dtype, wrap=None, *, exact_in_fp16=False):
    """The samples on dense tensors that eager PyTorch has an answer for."""
    op = OPS[name]
    function = wrap(op.op) if wrap else op.op
    torch.manual_seed(0)
    samples = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for given in _sample_inputs(op, dtype):
            leaves, structure = tree_flatten(
                ((given.input, *given.args), given.kwargs), lambda x: isinstance(x, torch.Size)
            )
            if exact_in_fp16:
                leaves = [_rounded_to_fp16(x) for x in leaves]
            sample = Sample(function, leaves, structure)
            try:
                results = tree_leaves(sample(sample.tensors))
            except Exception as error:
                logging.getLogger(__name__).info("%s: PyTorch refuses %s: %s", name, sample, error)
                continue
            tensors = [x for x in (*leaves, *results) if isinstance(x, torch.Tensor)]
            if results and all(x.layout == torch.strided for x in tensors):
                samples.append(sample)
    return samples
