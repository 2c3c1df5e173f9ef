"""A pytest plugin that splits the tests into two tiers.

Every test is quick unless it has the marker `slow`, which the rules below also add. `--quick`
deselects the slow tests. A quick test needs no browser, no LLVM, no qemu and no download.
"""

import inspect
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

SLOW_PATHS = [
    "apple/test_coreai_opt.py",
    "apple/test_fitting.py",  # Converts with coreai-torch.
    "apple/test_forms.py",
    "apple/test_shipped_forms.py",  # Converts with coreai-torch.
    "apple/test_their_layers.py",  # Converts with coreai-torch.
    "budget/test_search.py",
    "conformance",
    "diagnosis/test_locate.py",
    "differential/test_passes.py",
    "filecheck/test_against_llvm.py",
    "framework/test_wheel.py",
    "models",
    "ops/test_random_graphs.py",
    "test_examples.py",  # Runs the commands of the manual.
]
"""`--quick` does not even import these, because importing OpInfo and transformers is slow."""

SLOW_IF_SOURCE_MATCHES = {
    r"\bbrowser=|\bchromium_command\(": "starts Chromium",
    r"\brun_matrix\(": "imports torch in several child processes",
    r'"-n2"': "starts xdist workers",
    r"\bPYTHONHASHSEED\b": "imports torch in several child processes",
    r"\bLlamaModel\(": "exports a whole transformers model",
}
"""A test is slow if its function's source, including decorators, matches one of these."""

SAMPLED_PATHS = [
    *("budget", "codegen", "compression", "converter", "diagnosis", "differential"),
    *("ir/test_dialect.py", "ops", "passes", "runtime/test_state.py"),
]
"""These have long tables of cases. Only the first of every `SAMPLE_STEP` cases of a test is quick,
on all of its units."""

SAMPLE_STEP = 5
"""With a step of 4, a parameter that has two or four values would always get the same one."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="deselect the slow tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: the test runs in `make test-all`, not in `make test`")
    if config.getoption("quick"):
        if stale := stale_rules():
            raise pytest.UsageError(f"these rules in tests/tiers.py match nothing: {stale}")
        # Make a test in the wrong tier fail, even on a machine that has a browser and a network.
        os.environ.update(CORELANE_CHROMIUM="no-browser-in-quick-tests", HF_HUB_OFFLINE="1")


def stale_rules():
    sources = [path.read_text("utf-8") for path in TESTS.rglob("test_*.py")]
    paths = [path for path in (*SLOW_PATHS, *SAMPLED_PATHS) if not (TESTS / path).exists()]
    return paths + [
        pattern
        for pattern in SLOW_IF_SOURCE_MATCHES
        if not any(re.search(pattern, source) for source in sources)
    ]


def is_under(path, names):
    return any(path.is_relative_to(TESTS / name) for name in names)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and is_under(collection_path, SLOW_PATHS)) or None


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(config, items):
    for item in slow_by_rule(items):
        item.add_marker("slow")
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def slow_by_rule(items):
    by_function = defaultdict(list)
    for item in items:
        if is_under(item.path, SLOW_PATHS):
            yield item
        elif isinstance(item, pytest.Function):
            by_function[item.function].append(item)
    for function, group in by_function.items():
        if re.search("|".join(SLOW_IF_SOURCE_MATCHES), inspect.getsource(function)):
            yield from group
        elif is_under(group[0].path, SAMPLED_PATHS):
            sample = list(dict.fromkeys(map(case_of, group)))[::SAMPLE_STEP]
            yield from (item for item in group if case_of(item) not in sample)


def case_of(item):
    """The test's name without its unit, which is the last of its parameters."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return item.name.removesuffix("]").removesuffix(parameters.get("compute_unit_kind", ""))
