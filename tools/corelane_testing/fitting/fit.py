"""`fit`: write the smallest asset that meets a budget, and the recipe that makes it again."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from corelane import AIModelAsset, AIProgram
from corelane.assets.any_format import backend
from corelane.assets.overwrite_guard import require_only_an_asset
from corelane.budget.limits import Budget
from corelane.budget.search import ENGINE, Search
from corelane.budget.split import split_calls
from corelane.compression import SCHEMES, Recipe, Sample
from corelane.compression.compressor import Progress, digest_of
from corelane.compression.rules import choose
from corelane.compression.samples import load_samples, save_samples
from corelane.errors import AssetError, CorelaneError, InputError
from corelane.units import load_unit
from corelane_testing.fitting.call_files import gather_calls
from corelane_testing.fitting.fit_report import fit_report
from corelane_testing.recording.fixture_paths import ASSET_FILE
from corelane_testing.reports.report import Report
from corelane_testing.sources.references import is_asset
from corelane_testing.sources.user_code import Scripts

SEARCHED_SCHEMES = tuple(scheme for scheme in SCHEMES if scheme != "palette8")
"""int8 is as small and as accurate as palette8, and faster."""


def fit(
    source: Any,
    output: str | os.PathLike[str],
    budget: Budget,
    *,
    calls: Any = None,
    held_out: Any = (),
    unit: str = ENGINE,
    format: str | None = None,
    recipe: str | os.PathLike[str] | None = None,
    schemes: Collection[str] = SEARCHED_SCHEMES,
    extra_ops: bool = True,
    progress: Progress | None = None,
) -> Report:
    """Search for the smallest fp16, compressed asset that meets `budget` on `unit`, and write it.

    `source` is a model source as for `record`, an `AIProgram`, an asset or a fixture. `calls` is a
    fixture, an npz file, a folder of those or a `file.py:function`; or a list of such, or of each
    call's inputs or `Sample`. A fixture's own calls are the default. A fifth of the calls is held
    out to judge the result, unless `held_out` gives others.

    The recipe is written beside `output`, or to the path `recipe`. Weights take only the `schemes`,
    and without `extra_ops` none is rotated or split. If no asset meets the budget, the report is
    false, its summary says why, and nothing is written.
    """
    start, output = time.perf_counter(), Path(output)
    recipe_path = Path(
        recipe or output.absolute().with_name(f"{output.absolute().stem}.recipe.toml")
    )
    if not isinstance(budget, Budget):
        raise InputError(f"budget must be a Budget, such as Budget(min_psnr=40); got {budget!r}")
    for scheme in (schemes := [schemes] if isinstance(schemes, str) else list(schemes)):
        choose(dict.fromkeys(SCHEMES), scheme, "scheme")
    load_unit(unit), backend(format or "portable")
    _require_safe_to_write(source, output, recipe_path)

    name, program, own_format, scripts = _load(source)
    _require_outputs(program, budget.outputs)
    if calls is None and not _is_fixture(source):
        raise InputError("give the calls to search with, such as a folder of npz files")
    given = (
        gather_calls(program.functions, x, scripts)
        for x in (source if calls is None else calls, held_out)
    )
    search = Search(
        program.module,
        split_calls(program.functions, *given),
        budget,
        unit=unit,
        format=(format := format or own_format),
        schemes=[scheme for scheme in SCHEMES if scheme in schemes],
        extra_ops=extra_ops,
        progress=progress,
    )
    verdict, written = search.run(), {}
    if not verdict.obstacle:
        result, samples = (
            AIProgram(search.trials.build(verdict.best.recipe)),
            search.split.calibration.samples,
        )
        written = _write(result, verdict.best.recipe, samples, output, format, recipe_path)
    report = fit_report(name, search, verdict, written)
    return replace(report, facts=report.facts | {"seconds": time.perf_counter() - start})


def _is_fixture(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source, ASSET_FILE).is_file()


def _load(source: Any) -> tuple[str, AIProgram, str, Scripts | None]:
    """The source's name, its program, its format, and the user's scripts that it has run."""
    if isinstance(source, AIProgram):
        return "the program", source, "portable", None
    if isinstance(source, str | os.PathLike) and is_asset(name := os.fspath(source)):
        asset = AIModelAsset.load(Path(source, ASSET_FILE) if _is_fixture(source) else source)
        return name, asset.program, asset.format, None
    if isinstance(source, AIModelAsset):
        return source.path.name, source.program, source.format, None
    from corelane_testing.sources.source import load_source  # It imports torch.

    model = load_source(source)
    (program := model.convert()[1]).optimize()
    return model.name, program, "portable", model.scripts


def _require_outputs(program: AIProgram, names: Sequence[str]) -> None:
    known = list(dict.fromkeys(x for desc in program.functions.values() for x in desc.outputs))
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no output {unknown[0]!r}; the outputs are {known}")


def _calibration_path(recipe: Path) -> Path:
    return recipe.with_name(f"{recipe.stem}.npz")


def _require_safe_to_write(source: Any, output: Path, recipe: Path) -> None:
    """Before the search, which takes minutes."""
    source = source.path if isinstance(source, AIModelAsset) else source
    paths = [output, recipe, _calibration_path(recipe)]
    paths += [Path(source)] if isinstance(source, str | os.PathLike) else []
    real = [Path(os.path.realpath(path)) for path in paths]
    if any(x.is_relative_to(y) for i, x in enumerate(real) for j, y in enumerate(real) if i != j):
        raise InputError("the source, the output and the recipe each need a path of their own")
    require_only_an_asset(output)
    for path, load in ((recipe, Recipe.load), (_calibration_path(recipe), load_samples)):
        try:
            if path.exists():
                load(path)
        except CorelaneError:
            problem = "exists and is not from an earlier fit, so it was left alone"
            raise AssetError(f"{path} {problem}") from None


def _write(
    program: AIProgram,
    recipe: Recipe,
    samples: Sequence[Sample],
    output: Path,
    format: str,
    recipe_path: Path,
) -> dict[str, str]:
    asset = program.save_asset(output, format)
    written = {"asset": output, "initial_state": asset.initial_state_path, "recipe": recipe_path}
    calibration = None
    if any(rule.calibrate for rule in recipe.weights):
        save_samples(samples, calibration := _calibration_path(recipe_path))
    files = {"calibration": calibration and str(calibration), "digest": digest_of(program.module)}
    msgspec.structs.replace(recipe, **files).save(recipe_path)
    return {k: str(path) for k, path in (written | {"calibration": calibration}).items() if path}
