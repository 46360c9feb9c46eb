import subprocess
import sys

import pytest

from tests.support.processes import ROOT


def check(root):
    command = [sys.executable, ROOT / "scripts" / "check_includes.py", root]
    return subprocess.run(command, capture_output=True, text=True)


def tree_with(root, includes):
    for name, header in includes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f'#include <vector>\n\n#include "{header}"\n')
    return root


def test_the_source_points_down():
    result = check(ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("dipu/backend/fallback/a.cpp", "dipu/backend/graphs/graph.h"),
        ("dipu/backend/fallback/a.cpp", "../graphs/graph.h"),
        ("dipu/core/memory/pools/a.h", "dipu/core/memory/policy.h"),
        ("dipu/core/runtime/a.cpp", "dipu/backend/base/identity.h"),
        ("dipu/backend/unlisted/a.cpp", "dipu/backend/base/identity.h"),
        ("dipu/core/runtime/a.cpp", "vendors/support/entry.h"),
        ("vendors/chip/a.c", "dipu/core/support/text.h"),
        ("vendors/chip/a.c", "vendors/host/memory.h"),
        ("vendors/support/a.h", "vendors/chip/a.h"),
    ],
)
def test_an_include_that_does_not_point_down_fails(name, header, tmp_path):
    result = check(tree_with(tmp_path, {name: header}))
    assert result.returncode == 1
    assert f"{name} includes {header}" in result.stderr


def test_a_new_vendor_needs_no_entry_but_may_have_no_cycle(tmp_path):
    includes = {"vendors/chip/a.c": "vendors/chip/ops/b.h", "vendors/chip/b.c": "dipu/vendor.h"}
    assert check(tree_with(tmp_path, includes)).returncode == 0
    result = check(tree_with(tmp_path, {"vendors/chip/ops/b.h": "vendors/chip/a.h"}))
    assert result.returncode == 1
    assert "include each other" in result.stderr
