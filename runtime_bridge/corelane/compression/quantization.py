"""Replace a program's weights with integers or palettes, plus an op that expands them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelane.compression import schemes
from corelane.compression.forms import BLOCK_SIZE, Encoded, Encoder, Form, replace_weights
from corelane.compression.rules import CompressionError, choose, matches, require_matches
from corelane.compression.weights import LayerWeight, find_weights, table_reason
from corelane.program import AIProgram, module_of

MIN_SIZE = 4096


@dataclass(frozen=True)
class WeightReport:
    """What `quantize` did to one weight."""

    name: str
    scheme: str | None
    error: float = 0.0
    """The root mean square of the change, divided by that of the weight."""

    reason: str | None = None
    """Why the weight was not compressed, if `scheme` is `None`."""


def quantize(
    program: AIProgram,
    scheme: str | None,
    *,
    rules: Mapping[str, str | None] | None = None,
    min_size: int = MIN_SIZE,
    block_size: int = BLOCK_SIZE,
) -> list[WeightReport]:
    """Compress the weights of matrix products, embeddings and convolutions, in place.

    `scheme` is one of `SCHEMES`, or `None`. `rules` maps patterns of module names to other schemes,
    or to `None` for no compression; the last matching rule wins. Returns a report for each weight.

    These are skipped: weights with fewer than `min_size` elements, and `int4` weights whose input
    size `block_size` does not divide. Buffers, computed constants and sinusoidal tables are skipped
    too, unless a rule is exactly their name.

    A bad option, a rule that matches nothing, or a weight that is missing or not finite raises
    `CompressionError`, and leaves the program unchanged.
    """
    rules = {} if rules is None else rules
    _check_options(scheme, rules, min_size, block_size)
    module = module_of(program)
    module.require_data(CompressionError)
    weights = find_weights(module)
    require_matches(
        rules, [path for w in weights for path in w.paths], "module with a float weight"
    )
    chosen = [_last_match(rules, weight.paths, scheme) for weight in weights]

    # Everything that can fail comes before the first change.
    reports: list[WeightReport] = []
    encoded: list[tuple[LayerWeight, Encoded]] = []
    undivided = []
    for weight, name in zip(weights, chosen, strict=True):
        if name is None or weight.size < min_size:
            reason = "no scheme is chosen" if name is None else f"it has under {min_size} elements"
            reports.append(WeightReport(weight.name, None, reason=reason))
        elif weight.name not in rules and (why := table_reason(module, weight)):
            reports.append(WeightReport(weight.name, None, reason=f"{why}; a rule can name it"))
        elif problem := (form := Form(name, block_size)).why_unsuited(weight):
            reports.append(WeightReport(weight.name, None, reason=problem))
            undivided.append(weight.shape[weight.inputs[0]])
        else:
            values = module.resources[weight.name]
            encoded.append((weight, result := Encoder(weight, values).encode(form)))
            flat = values.astype(np.float32, copy=False).reshape(-1)
            total = np.einsum("i,i->", flat, flat, dtype=np.float64)
            error = math.sqrt(result.error / total) if total else 0.0
            reports.append(WeightReport(weight.name, name, error))
    if undivided and not any(result.form.has_blocks for _, result in encoded):
        sizes = ", ".join(map(str, sorted(set(undivided))))
        raise CompressionError(f"a block size of {block_size} divides no weight's inputs: {sizes}")

    replace_weights(module, encoded)
    return reports


def _check_options(scheme: Any, rules: Any, min_size: Any, block_size: Any) -> None:
    if not isinstance(rules, Mapping):
        raise CompressionError(f"rules must map patterns to schemes, got {rules!r}")
    for name in (scheme, *rules.values()):
        if name is not None:
            choose(schemes.BY_NAME, name, "scheme")
    for what, number, minimum in (("minimum size", min_size, 0), ("block size", block_size, 1)):
        if not isinstance(number, int) or number < minimum:
            raise CompressionError(
                f"the {what} must be an integer of at least {minimum}: {number!r}"
            )


def _last_match(
    rules: Mapping[str, str | None], paths: list[str], default: str | None
) -> str | None:
    found = (rules[p] for p in reversed(list(rules)) if any(matches(p, path) for path in paths))
    return next(found, default)
