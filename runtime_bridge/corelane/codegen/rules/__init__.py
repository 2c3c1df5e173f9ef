"""What each op becomes in generated code. Importing this package fills the tables."""

from corelane.codegen.rules import (  # noqa: F401
    attention,
    compression,
    elementwise,
    indexing,
    movement,
    products,
    reductions,
    windows,
)
from corelane.codegen.rules.table import FUSED, RULES, Context

__all__ = ["FUSED", "RULES", "Context"]
