"""Every block in the manual runs, and prints what the page shows."""

import os
import re
import shlex
import subprocess

import pytest

from tests.docs.elsewhere import ELSEWHERE, RunBy
from tests.docs.pages import MANUAL, page_named
from tests.docs.reader import Reader, agrees, commands_of
from tests.support.processes import ROOT

# These start processes that import torch anew, or a compiler.
SLOW = {
    "adding-a-vendor.md",
    "ascend.md",
    "compatibility.md",
    "distributed.md",
    "memory.md",
    "op-tools.md",
    "routes.md",
}
BLOCKS = [block for page in MANUAL for block in page.blocks()]
SHELL_BLOCKS = [block for block in BLOCKS if block.language in ("sh", "console")]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in MANUAL
        if any(page.blocks())
    ],
)
def test_page_can_be_followed(page, tmp_path):
    reader = Reader(tmp_path)
    for block in page.blocks():
        reader.follow(block)


@pytest.mark.slow
def test_the_new_ascend_kernel_compiles(tmp_path):
    declaration, kernel = (block.text for block in page_named("ascend-ops.md").blocks())
    kernels = "vendors/ascend/kernels"
    (tmp_path / kernels).mkdir(parents=True)
    declared = (ROOT / kernels / "aclnn_ops.inc").read_text()
    (tmp_path / kernels / "aclnn_ops.inc").write_text(declared + declaration)
    start = "void add_pointwise_kernels(Table& table) {\n"
    before, after = (ROOT / kernels / "pointwise.cpp").read_text().split(start)
    (tmp_path / "pointwise.cpp").write_text(before + start + kernel + after)
    folders = [f"-I{each}" for each in (tmp_path, ROOT, ROOT / "dipu" / "include")]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-std=c++20", "-fsyntax-only", *folders, tmp_path / "pointwise.cpp"]
    subprocess.run(command, check=True)


def test_no_block_escapes_the_tests():
    def is_checked(block):
        if block.language == "text":
            return block.follows_a_block or "diagram" in block.options
        if block.language == "cpp":
            return block.place.startswith("ascend-ops.md")
        return "file" in block.options or block.language in ("sh", "console", "python")

    assert [block.place for block in BLOCKS if not is_checked(block)] == []


def test_each_file_that_a_page_saves_is_used():
    commands = "".join(block.text for block in SHELL_BLOCKS)
    scripts = [b.options["file"] for b in BLOCKS if b.language == "python" and "file" in b.options]
    assert [name for name in scripts if f" {name}" not in commands] == []


def test_no_output_is_shown_for_a_command_that_does_not_run():
    steps = [step for block in SHELL_BLOCKS for step in commands_of(block)]
    assert set(ELSEWHERE) <= {command for command, _ in steps}
    assert [command for command, shown in steps if shown and command in ELSEWHERE] == []


@pytest.mark.parametrize("command", ELSEWHERE)
def test_command_that_runs_elsewhere_is_still_true(command):
    if isinstance(tie := ELSEWHERE[command], RunBy):
        assert tie.words in (ROOT / tie.path).read_text()
    if found := re.search(r"\b(scripts/\w+|benchmarks[/.](?!allocator_s)\w+)", command):
        (script,) = ROOT.glob(found[1].replace(".", "/") + ("" if "scripts" in found[1] else ".py"))
        assert [x for x in re.findall(r"--[\w-]+", command) if x not in script.read_text()] == []


@pytest.mark.parametrize(
    ("shown", "output", "varies", "expected"),
    [
        ("a\n", "a\nb\n", False, False),
        ("a\n...\n", "a\nb\nc\n", False, True),
        ("a ... c\n", "a b\nb c\n", False, False),
        ("loss 0.2\n", "loss 0.3\n", False, False),
        ("a 3  0.2\nb\n", "b\na 3 10.5\n", True, True),
        ("a 3 0.2\n", "a 4 0.2\n", True, False),
    ],
)
def test_comparison_of_output_can_fail(shown, output, varies, expected):
    assert agrees(shown, output, varies) == expected
