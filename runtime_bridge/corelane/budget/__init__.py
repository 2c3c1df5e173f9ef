"""Search for the smallest half-precision, compressed program that meets a budget."""

from corelane.budget.limits import Budget

__all__ = ["Budget"]
