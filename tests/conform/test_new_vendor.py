"""The generated project. tests/docs follows the guide that builds on it."""

import argparse
import os
import re
from pathlib import Path

import pytest

from tests.docs.pages import page_named
from tests.support.processes import ROOT
from torch_dipu._cli import new_vendor


def generate(*arguments):
    parser = argparse.ArgumentParser()
    new_vendor.add_parser(parser.add_subparsers())
    options = parser.parse_args(["new-vendor", *map(str, arguments)])
    return options.command(options)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_project_is_short_and_takes_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    assert generate("my-chip2", ".") == 0
    (source,) = (tmp_path / "src").iterdir()
    assert len(source.read_text().splitlines()) <= 120
    assert 'my-chip2 = "dipu_vendor_my_chip2:library"' in (tmp_path / "pyproject.toml").read_text()
    assert (tmp_path / "python" / "dipu_vendor_my_chip2" / "__init__.py").exists()
    for example in ("streams.c", "collectives.c"):
        wanted = (ROOT / "examples" / "vendor" / example).read_bytes()
        assert (tmp_path / "examples" / example).read_bytes() == wanted
    assert not any(text and re.search(b"@[A-Z]+@", text) for text in files_in(tmp_path).values())


@pytest.mark.parametrize(
    "name", ["", "MyChip", "my chip", "2nd", "chip-", "a/b", "..", 'a"b', "chip\n", "é", "a" * 33]
)
def test_bad_name_is_refused(name, tmp_path, capsys):
    with pytest.raises(SystemExit):
        generate(name, tmp_path / "project")
    assert "cannot name a vendor. It takes" in capsys.readouterr().err
    assert not files_in(tmp_path)


def test_name_of_a_vendor_that_ships_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        generate("host", tmp_path)
    assert "dipu has a vendor named host" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("full", "in the way"),
        ("full/x", "in the way"),
        ("link", "in the way"),
        ("full/x/y", "Not a"),
    ],
)
def test_folder_in_the_way_is_left_alone(folder, cause, tmp_path, capsys):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "x").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    before = files_in(tmp_path)
    with pytest.raises(SystemExit):
        generate("chip", tmp_path / folder)
    assert cause in capsys.readouterr().err
    assert files_in(tmp_path) == before


def test_failure_halfway_leaves_nothing(tmp_path, monkeypatch, capsys):
    def mkdir(path):
        if path.name == "src":
            raise OSError(28, "No space left on device")
        os.mkdir(path)

    monkeypatch.setattr(Path, "mkdir", mkdir)
    with pytest.raises(SystemExit):
        generate("chip", tmp_path / "new" / "chip")
    assert "No space left on device" in capsys.readouterr().err
    assert not files_in(tmp_path)


def test_kernels_add_the_basic_set_and_list_it(tmp_path):
    assert generate("chip", tmp_path / "plain") == generate("chip", tmp_path / "full", "--kernels")
    plain, full = (
        {path.relative_to(folder).as_posix(): text for path, text in files_in(folder).items()}
        for folder in (tmp_path / "plain", tmp_path / "full")
    )
    changed = {place for place in plain if plain[place] != full[place]}
    assert changed == {"src/vendor.c", "setup.py", "CMakeLists.txt", "README.md"}
    assert {"include/dipu/basic_kernels.h", "src/kernels.c", "src/rows.h"} <= full.keys()
    assert {f"examples/{each}.c" for each in ("silu", "softmax", "index_select")} < set(full)


def test_guide_shows_the_elementwise_example_that_ships():
    blocks = page_named("adding-a-vendor.md").blocks()
    (shown,) = (each.text for each in blocks if each.options.get("file") == "src/silu.c")
    assert (ROOT / "examples" / "vendor" / "silu.c").read_text().endswith(f"*/\n{shown}")
