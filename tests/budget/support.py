"""Small models, their calls, and running what `fit` wrote."""

import numpy as np
import torch
from torch import nn

from corelane import AIModelAsset
from corelane.compression import Sample
from corelane.compression.samples import run_samples
from corelane.metrics.signal_to_noise import psnr
from corelane.runtime import AIModel
from corelane.units import load_unit
from tests.support import convert


class Classifier(nn.Module):
    """`robust` adds little to the result, so it can be stored more coarsely than `fragile`."""

    def __init__(self):
        super().__init__()
        self.fragile, self.robust = nn.Linear(64, 256), nn.Linear(64, 256)
        self.head = nn.Linear(256, 16)

    def forward(self, x):
        hidden = self.fragile(x).relu() + self.robust(x).relu() / 30
        return self.head(hidden)


def correlated_inputs(count, seed=0):
    """Real inputs lie near a subspace, which is what calibrated rounding makes use of."""
    basis = torch.randn(8, 64, generator=torch.Generator().manual_seed(99))
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(count, 32, 72, generator=generator)
    return list(noise[..., :8] @ basis + noise[..., 8:] / 4)


def optimized(model, *inputs, **options):
    (program := convert(model, *inputs, **options)).optimize()
    return program


def outputs_of(program, calls, unit="neural_engine"):
    """The first output of each call, which is a tuple of inputs."""
    program = program if hasattr(program, "module") else AIModelAsset.load(program)
    model = AIModel(program.module, load_unit(unit), None)
    names = model.load_function().desc.input_names
    samples = [Sample(dict(zip(names, call, strict=True))).with_arrays() for call in calls]
    return [next(iter(outputs.values())) for outputs in run_samples(model, samples)]


def worst_psnr(program, model, calls, unit="neural_engine"):
    with torch.no_grad():
        expected = [np.asarray(model(*call)) for call in calls]
    return min(map(psnr, outputs_of(program, calls, unit), expected))
