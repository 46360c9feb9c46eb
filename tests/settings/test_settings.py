import json
import os
import re

import pytest

from tests.support.processes import ROOT, dipu, python_code
from torch_dipu import _C
from torch_dipu._boot.extension import load_extension


def parse(name, text):
    return _C.parse_setting(name, text.encode(errors="surrogateescape"))


@pytest.mark.parametrize("text", ["1", "true", "On", "YES", "y", "7", "-1", " TRUE\r\n", '"yes"'])
def test_spellings_of_true(text):
    assert parse("DIPU_SYNC_EXEC_MODE", text) is True


@pytest.mark.parametrize("text", ["0", "False", "OFF", "no", "N", "00", "\ufeff0", "' off '"])
def test_spellings_of_false(text):
    assert parse("DIPU_MOCK_CUDA", text) is False


@pytest.mark.parametrize("text", ["", "  ", '""'])
def test_blank_is_the_default(text):
    assert parse("DIPU_MOCK_CUDA", text) is True
    assert parse("DIPU_DEVICE_MEMORY", text) is None


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("8GiB", 8 << 30),
        ("8 gib", 8 << 30),
        ("8G", 8 << 30),
        ("8Gi", 8 << 30),
        ("8GB", 8 * 10**9),
        ("1.5GiB", 3 << 29),
        ("'512 MiB'\r", 512 << 20),
        ("4194304", 4 << 20),
    ],
)
def test_sizes(text, size):
    assert parse("DIPU_DEVICE_MEMORY", text) == size


@pytest.mark.parametrize(
    "name", ["DIPU_ALLOCATOR_TRACE", "DIPU_CUDA_SYSTEM_ROOT", "DIPU_ASCEND_SYSTEM_ROOT"]
)
@pytest.mark.parametrize("text", ["~", "~/a b", "~root/run", "~no such user/run", "a/~", "./~/a"])
def test_paths_expand_as_in_python(monkeypatch, name, text):
    monkeypatch.setenv("HOME", "/home/someone")
    assert parse(name, f' "{text}"\r') == os.path.expanduser(text)


@pytest.mark.parametrize(
    ("name", "text", "accepted"),
    [
        ("DIPU_MOCK_CUDA", "maybe", "true, on, yes"),
        ("DIPU_MOCK_CUDA", "\udcff", "true, on, yes"),
        ("DICL_BLOCKING_WAIT", "2", "true, on, yes"),
        ("DIPU_DEVICE_COUNT", "two", "from 1 to 64"),
        ("DIPU_DEVICE_COUNT", "0", "from 1 to 64"),
        ("DIPU_DEVICE_COUNT", "2.5", "from 1 to 64"),
        ("DIPU_DEVICE_COUNT", "9" * 30, "from 1 to 64"),
        ("DIPU_DEVICE_MEMORY", "8", "such as 8GiB"),
        ("DIPU_DEVICE_MEMORY", "1,5GiB", "such as 8GiB"),
        ("DIPU_DEVICE_MEMORY", "-8GiB", "such as 8GiB"),
        ("DIPU_DEVICE_MEMORY", "nan", "such as 8GiB"),
        ("DIPU_DEVICE_MEMORY", "99999999999TiB", "such as 8GiB"),
    ],
)
def test_bad_value_names_the_variable_the_value_and_what_is_accepted(name, text, accepted):
    with pytest.raises(ValueError, match=f"{name}='{re.escape(text)}'.*{accepted}"):
        parse(name, text)


def test_bad_value_stops_the_import():
    result = python_code("import torch_dipu", check=False, DIPU_DEVICE_COUNT="two")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("ValueError: DIPU_DEVICE_COUNT='two'")


def test_settings_reach_the_vendor_and_unknown_names_get_a_suggestion():
    result = dipu(
        "info",
        "--json",
        DIPU_DEVICE_COUNT=" 3 ",
        DIPU_DEVICE_MEMORY="1.5 GiB",
        DIPU_DEVISE_COUNT="1",
        dipu_vendor="host",
        DIPU_TRACK_ACL="1",
    )
    report = json.loads(result.stdout)
    assert [device["total_memory"] for device in report["devices"]] == [3 << 29] * 3
    assert report["settings"]["DIPU_DEVICE_COUNT"] == {"value": 3, "is_set": True}
    assert re.search(r"DIPU_DEVISE_COUNT is not .* Did you mean DIPU_DEVICE_COUNT\?", result.stderr)
    assert re.search(r"dipu_vendor is not .* Did you mean DIPU_VENDOR\?", result.stderr)
    assert "DIPU_TRACK_ACL has no effect" in result.stderr


def test_reference_page_has_dipus_settings_and_is_right_about_the_vendors():
    """A vendor's settings need no row there, since `dipu info` describes them."""
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    row = r"^\| `((?:DIPU|DITORCH|DICL|TORCH_NCCL)_\w+)` \| (.*?) \| (.*?) \| (.*) \|$"
    listed = {name: cells for name, *cells in re.findall(row, page, re.MULTILINE)}
    libraries = (load_extension() / "vendors").iterdir()
    declared = {name for path in libraries for name in _C.Vendor(bytes(path)).setting_names}
    for setting in _C.settings():
        cells = [setting["type"], f"`{setting['default']}`" if setting["default"] else "unset"]
        if setting["name"] in declared:
            assert listed.pop(setting["name"], cells)[:2] == cells
        else:
            assert listed.pop(setting["name"]) == [*cells, setting["meaning"]]
    assert not listed
    inert = page.partition("## Variables with no effect")[2]
    assert re.findall(r"`(DIPU_\w+)`", inert) == _C.inert_setting_names()
