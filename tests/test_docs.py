"""The manual's examples run, and its links and generated pages are current."""

import re

import pytest

from tests import api_reference, op_reference
from tests.support import ROOT, run_python

pytestmark = pytest.mark.unit_independent

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    """A page's blocks make one file: a test module if it defines tests, and else a script."""
    code = "\n\n".join(examples(page))
    (file := tmp_path / "test_page.py").write_text(code)
    as_tests = ["-m", "pytest", "--compute-unit-kind", "all"] if "def test_" in code else []
    done = run_python(*as_tests, file, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("name", "writer"), [("ops", op_reference), ("api", api_reference)])
def test_the_reference_is_current(name, writer):
    assert (ROOT / f"docs/{name}.md").read_text() == writer.page(), "run `make reference`"
