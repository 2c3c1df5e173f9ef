"""Programs in Core AI's IR, saved as assets and run on any machine. Never imports torch."""

from corelane.errors import CorelaneError
from corelane.program import AIModelAsset, AIProgram

__all__ = ["AIModelAsset", "AIProgram", "CorelaneError"]
