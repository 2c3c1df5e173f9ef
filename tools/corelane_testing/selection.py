"""Which units a pytest run, and each of its tests, is for."""

import pytest

from corelane_testing.context import DEFAULT_UNIT

PARAMETER = "compute_unit_kind"

_UNITS = pytest.StashKey[list[str]]()


def selected_units(config: pytest.Config) -> list[str]:
    if _UNITS not in config.stash:
        option = config.getoption("compute_unit_kind")
        config.stash[_UNITS] = [DEFAULT_UNIT] if option is None else _parse(option)
    return config.stash[_UNITS]


def _parse(option: str) -> list[str]:
    from corelane.errors import UnitUnavailableError
    from corelane.units import select_kinds

    try:
        return select_kinds([option])
    except UnitUnavailableError as error:
        raise pytest.UsageError(f"--compute-unit-kind: {error}") from None


def units_of(item: pytest.Item) -> list[str]:
    """The test's own unit; or, if it was not repeated for each, all of the selected ones."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return [str(parameters[PARAMETER])] if PARAMETER in parameters else selected_units(item.config)


def apply_unit_markers(item: pytest.Item) -> None:
    for name in ("skip_on_unit", "xfail_on_unit"):
        for marker in item.iter_markers(name):
            from corelane.units import all_kinds

            options = {"reason", "raises"} if name == "xfail_on_unit" else {"reason"}
            units_are_valid = marker.args and all(unit in all_kinds() for unit in marker.args)
            if not (
                units_are_valid and marker.kwargs.get("reason") and set(marker.kwargs) <= options
            ):
                raise pytest.UsageError(
                    f"{item.nodeid}: write {name}(*units, reason=...), with a reason and with "
                    f"units among {', '.join(all_kinds())}"
                )
            if hit := [unit for unit in units_of(item) if unit in marker.args]:
                settings = {**marker.kwargs, "reason": f"on {hit[0]}: {marker.kwargs['reason']}"}
                is_skip = name == "skip_on_unit"
                mark = pytest.mark.skip if is_skip else pytest.mark.xfail(strict=True)
                item.add_marker(mark(**settings))
