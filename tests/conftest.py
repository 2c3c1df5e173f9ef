"""Every program that a test converts or optimises also goes to Apple's parser and verifier."""

import pytest
import torch

from corelane import AIProgram
from corelane_torch import TorchConverter
from tests.support import check_with_apple


@pytest.fixture(autouse=True)
def _stay_in_the_real_dialect(monkeypatch):
    to_coreai, optimize = TorchConverter.to_coreai, AIProgram.optimize

    def checked_to_coreai(self, **options):
        program = to_coreai(self, **options)
        check_with_apple(str(program))
        return program

    def checked_optimize(self, passes=None):
        optimize(self, passes)
        self.verify()
        check_with_apple(str(self))

    monkeypatch.setattr(TorchConverter, "to_coreai", checked_to_coreai)
    monkeypatch.setattr(AIProgram, "optimize", checked_optimize)


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)
