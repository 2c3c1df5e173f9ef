"""`pytest --update-checks` writes directives that pass now, and fail when the IR changes."""

import pytest

from corelane import AIProgram
from corelane_testing import filecheck_pattern
from corelane_testing.filecheck.writing import directives_for, split_graphs
from corelane_testing.generate.programs.generator import generate
from tests.programs import ENDLESS
from tests.support import ROOT

pytestmark = pytest.mark.unit_independent

GRAPH = """\
// A comment that stays.
coreai.graph @twice(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %a = coreai.sin %x : tensor<f32> -> tensor<f32>
  %b = coreai.sin %x : tensor<f32> -> tensor<f32>
  coreai.output %a, %b : tensor<f32>, tensor<f32>
}

coreai.graph @table() -> tensor<2x2xsi32> {
  %a = coreai.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xsi32>
  coreai.output %a : tensor<2x2xsi32>
}
"""
RUN = "// RUN: corelane opt %s -p cse | filecheck %s"
HEADER = """
import pathlib, pytest, torch
from corelane_testing import filecheck_pattern, get_ir

def ir(function=torch.sin):
    return get_ir(lambda x: function(x), x=torch.ones(2))
"""


def written(text):
    return "\n".join(
        x for lines in split_graphs(text).values() for x in directives_for(lines, "CHECK")
    )


def update(project):
    """Update, and require that a plain run then passes, and that a second update does nothing."""
    assert project.runpytest("--update-checks").ret == 0
    assert project.runpytest().ret == 0
    project.runpytest("--update-checks").stdout.fnmatch_lines(["*nothing was updated"])


def test_written_directives_match_any_ir():
    texts = [str(AIProgram(generate(seed).module)) for seed in range(0, 90, 9)]
    texts += [str(AIProgram.parse(ENDLESS))]
    texts += [str(AIProgram.parse((ROOT / "tests/passes/cse.mlir").read_text()))]
    for text in texts:
        filecheck_pattern(text, written(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [("coreai.sin", "coreai.cos"), ("output %0, %1", "output %1, %0"), ("[3, 4]", "[3, 5]")],
)
def test_written_directives_notice_a_change_but_not_a_new_name(old, new):
    text = str(AIProgram.parse(GRAPH))
    filecheck_pattern(text.replace("%0", "%first"), written(text))
    with pytest.raises(RuntimeError):
        filecheck_pattern(text.replace(old, new), written(text))


def test_an_mlir_file_gets_each_graphs_directives_above_it(project):
    path = project.makefile(".mlir", f"{RUN}\n// CHECK: stale\n{GRAPH}")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    update(project)
    raw, lines = path.read_bytes(), path.read_text("utf-8-sig").splitlines()
    assert raw.startswith(b"\xef\xbb\xbf") and raw.count(b"\n") == raw.count(b"\r\n")
    assert [x for x in lines if "CHECK" not in x] == [RUN, *GRAPH.splitlines()]
    assert lines[2] == "// CHECK-LABEL: coreai.graph @twice("
    assert "%[[SIN_0:[^ ,:]+]] = coreai.sin %[[ARG_0]]" in lines[4]
    assert "coreai.output %[[SIN_0]], %[[SIN_0]]" in lines[5]
    assert "stale" not in "".join(lines)


def test_run_lines_share_a_prefix_only_where_they_agree(project):
    runs = f"{RUN} --check-prefixes=BOTH,CSE\n"
    runs += "// RUN: corelane opt %s | filecheck %s --check-prefixes=BOTH,PLAIN\n"
    path = project.makefile(".mlir", runs + GRAPH)
    update(project)
    labels = [x.split()[1::2] for x in path.read_text().splitlines() if "-LABEL" in x]
    assert labels == [
        ["CSE-LABEL:", "@twice("],
        ["PLAIN-LABEL:", "@twice("],
        ["BOTH-LABEL:", "@table("],
    ]


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (f"{RUN}\n// CHECK: coreai.sin\n", 0),  # It passes, so it is left as it was written.
        (f"{RUN}\n// RUN: corelane opt %s | filecheck %s\n", 1),
    ],
)
def test_a_file_that_passes_or_cannot_pass_is_left_alone(project, head, status):
    before = (path := project.makefile(".mlir", head + GRAPH)).read_text()
    assert project.runpytest("--update-checks").ret == status
    assert path.read_text() == before


def test_strings_and_files_of_python_tests_are_rewritten(project):
    body = """
def test_inline(op_test):
    (op_test(torch.cos, (torch.ones(2),)).convert()
        .check_ir("CHECK: é"))

def test_variable():
    checks = ""
    filecheck_pattern(ir(lambda x: x + torch.eye(2)), checks)

def test_file():
    filecheck_pattern(ir(), pathlib.Path("checks.txt"))

def test_expected_failure():
    with pytest.raises(RuntimeError):
        filecheck_pattern(ir(), "CHECK: coreai.tan")
"""
    path, checks = project.makepyfile(test_it=HEADER + body), project.maketxtfile(checks="Why.")
    update(project)
    text = path.read_text()
    assert text.count("CHECK-LABEL") == 2
    assert all(x in text for x in ("coreai.cos %[[ARG_0]]", '"CHECK: coreai.tan"'))
    assert checks.read_text().startswith("Why.\n// CHECK-LABEL")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("filecheck_pattern(ir(f), 'CHECK: sin')", "*used for different IR"),
        ("filecheck_pattern(ir(f), f'CHECK: {f}')", "*not a plain string*"),
    ],
)
def test_a_string_that_cannot_be_rewritten_fails_the_run(project, body, message):
    test = f"@pytest.mark.parametrize('f', [torch.sin, torch.cos])\ndef test_it(f):\n    {body}"
    before = (path := project.makepyfile(test_it=HEADER + test)).read_text()
    result = project.runpytest("--update-checks")
    result.stdout.fnmatch_lines([message])
    assert (result.ret, path.read_text()) == (1, before)
