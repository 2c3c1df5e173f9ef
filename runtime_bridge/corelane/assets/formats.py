"""Tell the saved forms apart by their content."""

from pathlib import Path

from corelane.assets import portable
from corelane.ir.module import Module


def load(path: Path) -> Module:
    return portable.load(path)
