"""Every example in the manual runs: each page's blocks, in order, in a folder of their own."""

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
from tests.support import ROOT, convert, run_python

pytestmark = pytest.mark.unit_independent

README = ROOT / "README.md"
RUN_ELSEWHERE = {
    "make test": "it is what runs this",
    "python examples/generate.py --compare": "tests/models/test_workloads.py",
}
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
    """Each as (language, text). A diagram is no example."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in found if block[0] != "mermaid"]


def texts(page, language):
    return [text for kind, text in blocks(page) if kind == language]


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the manual supposes that its reader has."""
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


@pytest.mark.parametrize(
    "page",
    [page for page in (README, *sorted(ROOT.glob("docs/*.md"))) if blocks(page)],
    ids=lambda page: page.name,
)
def test_a_page(page, folder, capsys):
    are_tests = write_tests(page, folder)
    namespace, commands = {"__name__": "__main__"}, []
    for language, text in blocks(page):
        match language:
            case "python" if not are_tests:
                exec(compile(text, page.name, "exec"), namespace)
            case "sh":
                lines = text.replace("\\\n", " ").splitlines()
                for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
                    commands.append(words[0])
                    run_command(words)
            case "text":
                assert_was_printed(text, capsys.readouterr().out)
            case "toml":
                add_units(text, folder)
            case _:
                assert language in ("python", "mlir"), "nothing runs such a block"
    assert "pytest" in commands or not (are_tests or texts(page, "mlir"))


def write_tests(page, folder):
    """The page's tests, or else the README's, for its `pytest` commands. True if it has its own."""
    has_own = any("def test_" in text for text in texts(page, "python"))
    code = "\n\n".join(texts(page if has_own else README, "python"))
    (folder / f"test_{page.stem}_page.py").write_text(code)
    for number, text in enumerate(texts(page, "mlir")):
        assert "// RUN:" in text
        (folder / f"example{number}.mlir").write_text(text)
    return has_own


def run_command(words):
    match words:
        case ["corelane", *arguments]:
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            print(done.output)
            assert done.exit_code == 0, words
        case ["pytest", *arguments]:
            assert pytest.main(["--ignore=spotter", *arguments]) == 0, words
        case ["make", "demo"]:
            dry_run = ["make", "--dry-run", "--no-print-directory", "BIN=.", "READY=", "demo"]
            recipe = subprocess.check_output(dry_run, cwd=ROOT, text=True).strip()
            for line in recipe.split("\n"):
                run_command(shlex.split(line.removeprefix("./")))
        case _:
            assert shlex.join(words) in RUN_ELSEWHERE


def assert_was_printed(sample, output):
    """But for its numbers and its spacing; "..." is the rest of a line."""
    for line in sample.splitlines():
        parts = re.split(r"(?<!\w)\d[\d.e+-]*", " ".join(line.removesuffix("...").split()))
        assert re.search(r"[\d.e+-]+".join(map(re.escape, parts)), " ".join(output.split())), line


def add_units(pyproject, folder):
    """Leaves what installing the package would, and sees that the command lists its units."""
    ((group, units),) = tomllib.loads(pyproject)["project"]["entry-points"].items()
    (metadata := folder / "example-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: example\nVersion: 1.0\n")
    ((name, reference),) = units.items()
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {reference}\n")
    package, unit = reference.split(":")
    (folder / f"{package}.py").write_text(f"class {unit}: device = 'the example'")
    assert re.search(rf"{name} +the example", run_python("-m", "corelane_cli", "units").stdout)
