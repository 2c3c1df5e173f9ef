"""The operands on which a PyTorch op has no single right answer.

PyTorch's own devices disagree on these, so a unit need not agree with its CPU kernels.
"""

from corelane_testing.generate.modules.unspecified import (  # noqa: F401 They register rules.
    invalid_operands,
    linear_algebra,
    overflow,
    ties,
)
from corelane_testing.generate.modules.unspecified.invalid_operands import FATAL
from corelane_testing.generate.modules.unspecified.linear_algebra import NORMWISE
from corelane_testing.generate.modules.unspecified.table import why_unspecified

__all__ = ["FATAL", "NORMWISE", "why_unspecified"]
