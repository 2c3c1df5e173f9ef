"""Run the code blocks of each page of the manual, in order, in a temporary directory.

- `python`: executed. A block that starts with `# NAME.py` is saved to that file instead. If other
  blocks define tests, they are all saved to one file for the page's `pytest` commands.
- `py`: code to add to corelane itself, which test_contributing.py runs.
- `sh`: each command must exit with 0, or with 1 if its line ends in `# fails`.
- `text`: must appear in the output since the previous `text` block.
- `mlir`: saved for the page's `pytest` commands.
- `toml`: installed as a package's entry points.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from corelane_cli.main import app
from corelane_testing import record
from examples import keyword_spotter
from tests.browser import ORT_WEB, SOFTWARE_GPU
from tests.support import MANUAL, ROOT, convert, page_name, run_python

pytestmark = pytest.mark.unit_independent

README = ROOT / "README.md"
RUN_ELSEWHERE = {
    "make test": "it runs this test",
    "python3 -m venv .venv": "the Makefile",
    "source .venv/bin/activate": "it only changes the shell's PATH",
    "pip install .": "tests/framework/test_wheel.py",
    "pip install ./without_torch": "tests/framework/test_wheel.py",
    "pip install '.[apple]'": "the Makefile, through the dev extra",
    "python examples/generate.py --compare": "tests/models/test_workloads.py",
}
SLOW_COMMANDS = re.compile(
    r"corelane (fit|matrix|python|reduce)|--dump-failures|--browser|--allow-metal-source"
)
FILE_NAME = re.compile(r"# (\w+\.py)\n")
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_tokens, self.head = torch.nn.Embedding(64, 64), torch.nn.Linear(64, 64)

    def forward(self, x):
        return self.head(self.embed_tokens(x))

def build():
    torch.manual_seed(0)
    return Model(), torch.arange(4)
"""


def blocks(page):
    """The page's code blocks as (language, text), without diagrams and source excerpts."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in found if block[0] not in ("mermaid", "py")]


def texts(page, language):
    return [text for kind, text in blocks(page) if kind == language]


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the manual's commands assume the reader has."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope = function")
    (folder / "model.py").write_text(MODEL)
    model, x = runpy.run_path(folder / "model.py")["build"]()
    torch.export.save(torch.export.export(model, (x,)), folder / "model.pt2")
    program = convert(model, x, output_names=["y"])
    program.save_asset(folder / "model.aimodel")
    program.save_asset(folder / "theirs.aimodel", "apple")
    np.savez(folder / "in.npz", x=x)
    for name, tensor in {"x": x.float(), "torch": model(x), "other": model(x)}.items():
        tensor.detach().numpy().tofile(folder / f"{name}.f32")
    record(keyword_spotter.build(), folder / "spotter", calls=2)
    return folder


@pytest.fixture
def folder(readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("CORELANE_CHROMIUM_FLAGS", SOFTWARE_GPU)
    monkeypatch.setenv("CORELANE_ORT_WEB", ORT_WEB)
    return tmp_path / "reader"


def marks_of(page):
    return [pytest.mark.slow] if any(map(SLOW_COMMANDS.search, texts(page, "sh"))) else []


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=marks_of(page)) for page in MANUAL if blocks(page)],
    ids=page_name,
)
def test_a_page(page, folder, capsys):
    has_tests = write_tests(page, folder)
    namespace, commands = {"__name__": "__main__"}, []
    for language, text in blocks(page):
        match language:
            case "python" if named := FILE_NAME.match(text):
                (folder / named[1]).write_text(text)
            case "python" if not has_tests:
                exec(compile(text, page.name, "exec"), namespace)
            case "sh":
                for line in text.replace("\\\n", " ").splitlines():
                    if words := shlex.split(line, comments=True):
                        commands.append(words[0])
                        assert run_command(words) == (1 if line.endswith("# fails") else 0), line
            case "text":
                assert_was_printed(text, capsys.readouterr().out)
            case "toml":
                add_units(text, folder)
            case _:
                assert language in ("python", "mlir"), f"nothing runs a {language!r} block"
    assert "pytest" in commands or not (has_tests or texts(page, "mlir"))


def test_one_cell_of_a_matrix(folder):
    """The matrix page is slow, so this runs `corelane matrix` in the quick tier."""
    source = "examples/running_average.py:build"
    (folder / "one.toml").write_text(f'precisions = ["fp16"]\nmodels.m.source = "{source}"')
    assert run_command(["corelane", "matrix", "one.toml"]) == 0
    assert "| m | fp16 | cpu | passed |" in (folder / "matrix-results/matrix.md").read_text()


def write_tests(page, folder):
    """Save the page's tests, or the README's if it has none. Return whether it has its own."""
    unnamed = [text for text in texts(page, "python") if not FILE_NAME.match(text)]
    has_own = any("def test_" in text for text in unnamed)
    code = "\n\n".join(unnamed if has_own else texts(README, "python"))
    (folder / f"test_{page.stem}_page.py").write_text(code)
    for number, text in enumerate(texts(page, "mlir")):
        assert "// RUN:" in text
        (folder / f"example{number}.mlir").write_text(text)
    return has_own


def run_command(words):
    """Run a command in this process, and return its exit status."""
    match words:
        case ["corelane", "python", *arguments]:  # It replaces its process.
            done = run_python("-m", "corelane_cli", "python", *arguments)
            print(done.stdout, done.stderr)
            return done.returncode
        case ["corelane", *arguments]:
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            print(done.output)
            return done.exit_code
        case ["pytest", *arguments]:
            return pytest.main(["--ignore=spotter", *arguments])
        case ["make", "demo"]:
            dry_run = ["make", "--dry-run", "--no-print-directory", "BIN=.", "READY=", "demo"]
            recipe = subprocess.check_output(dry_run, cwd=ROOT, text=True).strip().split("\n")
            return max(run_command(shlex.split(line.removeprefix("./"))) for line in recipe)
        case _:
            assert shlex.join(words) in RUN_ELSEWHERE
            return 0


def assert_was_printed(sample, output):
    """Numbers and spacing may differ, and a final "..." matches the rest of a line."""
    for line in sample.splitlines():
        parts = re.split(r"(?<!\w)\d[\d.e+-]*", " ".join(line.removesuffix("...").split()))
        assert re.search(r"[\d.e+-]+".join(map(re.escape, parts)), " ".join(output.split())), line


def add_units(pyproject, folder):
    """Write the metadata that pip would install, and check that `corelane units` lists the unit."""
    ((group, units),) = tomllib.loads(pyproject)["project"]["entry-points"].items()
    (metadata := folder / "example-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: example\nVersion: 1.0\n")
    ((name, reference),) = units.items()
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {reference}\n")
    package, unit = reference.split(":")
    (folder / f"{package}.py").write_text(f"class {unit}: device = 'the example'")
    assert re.search(rf"{name} +the example", run_python("-m", "corelane_cli", "units").stdout)
