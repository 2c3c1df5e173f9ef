"""Find what a device would do badly with a program: fallbacks, float64 and fp16 hazards."""

from corelane.lint.checks import lint_function
from corelane.lint.findings import Finding, Severity

__all__ = ["Finding", "Severity", "lint_function"]
