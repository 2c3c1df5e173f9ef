"""What a search found, or what stood in its way, as a report."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from corelane.budget.engine_use import EngineUse, engine_use
from corelane.budget.limits import DIVERGENCE, PSNR
from corelane.budget.search import ENGINE, Candidate, Search, Verdict
from corelane.summary import format_size
from corelane.units import describe_unit
from corelane_testing.reports.plots import Point
from corelane_testing.reports.report import Report
from corelane_testing.reports.scatter import Scatter
from corelane_testing.reports.tables import Table

_NAMED = 3
_CURVE_POINTS = 40


def fit_report(name: str, search: Search, verdict: Verdict, written: Mapping[str, str]) -> Report:
    best, split = verdict.best, search.split
    use = engine_use(search.trials.build(best.recipe)) if search.unit == ENGINE else None
    facts = {
        "unit": search.unit,
        "device": describe_unit(search.unit),
        "bytes": best.size,
        "bits_per_weight": _bits(search, best),
        **best.score.figures,
        "calibration_calls": len(split.calibration.samples),
        "validation_calls": sum(split.validation.is_judged),
        "held_out_calls": sum(split.held_out.is_judged),
        "assets_judged": len(search.judged),
        "resumed_measurements": search.checkpoints.reused,
        **({"engine_share": use.share, "crossings": use.crossings} if use else {}),
        **written,
    }
    tables = [_half_precision(search, best), _forms(best), _layers(search, best)]
    tables[2:2] = [_crossings(use)] if use else []
    lines = _why_not(search, verdict) if verdict.obstacle else _result(search, best, use, written)
    plots = [_size_against_accuracy(search)]
    return Report(f"fit {name}", not verdict.obstacle, "\n".join(lines), facts, [], tables, plots)


def _bits(search: Search, candidate: Candidate) -> float | None:
    return 8 * candidate.size / search.weight_count if search.weight_count else None


def _size(search: Search, candidate: Candidate) -> str:
    bits = _bits(search, candidate)
    return format_size(candidate.size) + (f" ({bits:.2f} bits a weight)" if bits else "")


def _unit(search: Search) -> str:
    return f"{ENGINE} ({describe_unit(ENGINE)})" if search.unit == ENGINE else search.unit


def _result(
    search: Search, best: Candidate, use: EngineUse | None, written: Mapping[str, str]
) -> Iterator[str]:
    yield f"wrote {written['asset']}: {_size(search, best)}"
    yield f"wrote {', '.join(path for kind, path in written.items() if kind != 'asset')}"
    count = sum(search.split.held_out.is_judged)
    yield f"on {_unit(search)}, over {count} held-out call{'s' * (count != 1)}: {best.score}"
    if len(search.judged) > 1:
        yield f"{len(search.judged)} assets were judged on those calls"
    if use:
        yield (
            f"{math.floor(use.share * 1000) / 1000:.1%} of the arithmetic is placed on the engine, "
            f"with {use.crossings} crossing{'s' * (use.crossings != 1)}"
        )
        if any(x.startswith("dynamic shape") for island in use.islands for x in island.reasons):
            yield "the engine needs static shapes: see --static-shapes of `corelane convert`"


def _why_not(search: Search, verdict: Verdict) -> Iterator[str]:
    best = verdict.best
    misses = "; ".join(best.score.shortfalls(search.limits)) or str(best.score)
    limit = format_size(search.max_size or 0)
    yield f"no asset meets the budget on {_unit(search)}, so nothing was written"
    match verdict.obstacle:
        case "precision":
            yield f"with no weight compressed, the best result is: {misses}"
            if search.unit == ENGINE:
                yield "fp16 is not enough for that. Ask for less, or choose --unit gpu or cpu"
        case "size":
            yield f"the limit is {limit}, but the smallest asset has {_size(search, best)}"
            resources = search.trials.build(best.recipe).resources
            sizes = Counter({name: resources.packed(name).data.nbytes for name in resources})
            named = [f"{name} ({format_size(size)})" for name, size in sizes.most_common(_NAMED)]
            yield f"its graph takes {format_size(best.size - sizes.total())}" + (
                f", and its largest arrays are {', '.join(named)}" * bool(named)
            )
        case "both":
            assert verdict.needed
            yield f"the best asset within {limit} gives: {misses}"
            yield f"that accuracy takes {_size(search, verdict.needed)}"
        case _:
            yield f"on the held-out calls, an asset of {_size(search, best)} gives: {misses}"
            if not search.validated[-1].score.fault:
                yield "the calls of the search may be too few, or too unlike those. Give more"
    losses = Counter({name: option.loss for name, option in best.allocation.chosen.items()})
    if verdict.obstacle != "size" and (total := losses.total()):
        named = [
            f"{name} ({loss / total:.0%})" for name, loss in losses.most_common(_NAMED) if loss
        ]
        yield f"most of the loss comes from {', '.join(named)}"


def _half_precision(search: Search, best: Candidate) -> Table:
    def scaled(factor: float) -> str:
        return f"held {f'divided by {factor:g}' if factor > 1 else f'multiplied by {1 / factor:g}'}"

    recipe = best.recipe
    rewrites = Counter((str(x.location.in_any_layer), x.what) for x in search.compressor.rewrites)
    rows = [
        *((at, what + f" ({n} times)" * (n > 1)) for (at, what), n in rewrites.items()),
        *((f"the input {name}", scaled(factor)) for name, factor in recipe.input_scale.items()),
        *((name, scaled(factor)) for name, factor in recipe.scale.items()),
        *((name, "kept in float32") for name in recipe.keep),
    ]
    return Table("Changes for fp16", ["where", "change"], rows)


def _crossings(use: EngineUse) -> Table:
    rows = [
        (
            x.function,
            str(x.start),
            len(x.kinds),
            list(dict.fromkeys(x.kinds))[:_NAMED],
            "; ".join(x.reasons),
        )
        for x in use.islands
    ]
    return Table("Work that leaves the engine", ["function", "from", "ops", "such as", "why"], rows)


def _forms(best: Candidate) -> Table:
    chosen, rows = best.allocation.chosen.values(), []
    for form in sorted({option.form for option in chosen}, key=str):
        sizes = [option.size for option in chosen if option.form == form]
        rows.append((str(form or "not compressed"), len(sizes), format_size(sum(sizes))))
    return Table("Forms of the weights", ["form", "weights", "size"], rows)


def _layers(search: Search, best: Candidate) -> Table:
    narrowed, total = search.trials.narrowed(best.recipe), best.allocation.loss
    weights = narrowed.weights_of(narrowed.module)
    rows = [
        (
            name,
            "x".join(map(str, weights[name].shape)),
            str(option.form or f"{weights[name].dtype.name}, not compressed"),
            8 * option.size / weights[name].size,
            f"{option.loss / (total or 1):.1%}",
        )
        for name, option in best.allocation.chosen.items()
    ]
    return Table("Each weight", ["weight", "shape", "form", "bits", "share of the loss"], rows)


def _size_against_accuracy(search: Search) -> Scatter:
    measure = next(iter(search.limits), DIVERGENCE if search.budget.has_logits else PSNR)

    def points(candidates: list[Candidate]) -> list[Point]:
        return [
            Point(x.size, x.score.figures[measure.name], format_size(x.size))
            for x in sorted(candidates, key=lambda candidate: candidate.size)
            if measure.name in x.score.figures and not x.score.fault
        ]

    predicted, frontier = [], search.frontier
    if measure is DIVERGENCE or (measure is PSNR and not search.budget.has_logits):
        for index in range(0, len(frontier) - 1, max(1, len(frontier) // _CURVE_POINTS)):
            size = round(search.predicted_size(allocation := frontier[index]))
            loss = allocation.loss + search.base.score.loss
            value = -10 * math.log10(loss) if measure is PSNR else loss
            predicted.append(Point(size, value, f"{format_size(size)}, predicted"))
    return Scatter(
        "Accuracy against size",
        "size of the asset",
        {
            "predicted, for a typical call": predicted,
            "validation calls": points(search.validated),
            "held-out calls": points(search.judged),
        },
        y_label=measure.name + measure.template.rpartition("}")[2].replace(" ", ", "),
        is_y_logarithmic=measure is DIVERGENCE,
        x_limit=search.max_size,
        y_limit=search.limits.get(measure),
    )
