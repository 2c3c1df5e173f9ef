"""Forms that Apple's runtime gets right, in place of equal ones that it gets wrong."""

from corelane.ir.module import Module


def avoid_known_faults(module: Module) -> None:
    pass
