"""Findings as workflow commands, which GitHub Actions shows on the lines of a pull request."""

from functools import cache
from pathlib import Path

from corelane.lint import Finding, Severity

_LEVELS = {Severity.NOTE: "notice", Severity.WARNING: "warning", Severity.ERROR: "error"}
_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {":": "%3A", ",": "%2C"}


def annotation(function: str, finding: Finding) -> str:
    """One line. Names from the asset are escaped, so that none can start another command."""
    properties = {"title": f"{finding.kind} in {function}"}
    if path := _in_working_directory(finding.location.file, Path.cwd()):
        properties |= {"file": path, "line": str(finding.location.line)}
    listed = ",".join(
        f"{k}={v.translate(str.maketrans(_IN_PROPERTY))}" for k, v in properties.items()
    )
    message = str(finding).translate(str.maketrans(_IN_MESSAGE))
    return f"::{_LEVELS[finding.severity]} {listed}::{message}"


def _in_working_directory(file: str, root: Path) -> str | None:
    """An asset names a file from the root of its package. This is the only path that ends so."""
    found = [path for path in _python_files(root) if f"/{path}".endswith(f"/{file}")]
    return found[0] if len(found) == 1 else None


@cache
def _python_files(root: Path) -> list[str]:
    paths = (path.relative_to(root) for path in root.rglob("*.py"))
    return [path.as_posix() for path in paths if "site-packages" not in path.parts]
