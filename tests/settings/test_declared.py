"""The settings that vendors declare."""

import json
import re

import pytest

from tests.conform.support import contract, failures_of
from tests.support.processes import build_vendor, dipu, python
from tests.vendors.test_choice import install_entry_points
from torch_dipu import _C


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    return build_vendor(tmp_path_factory.mktemp("acme"), source="declaring")


def info(*options, **variables):
    return dipu("info", *options, fresh=False, **{"DIPU_DEVICE_COUNT": None, **variables})


def test_values_are_parsed_and_listed_as_dipus_own(acme):
    result = info("--json", DIPU_VENDOR=acme, DIPU_ACME_MODE=' "exact"\r', DIPU_ACME_LANE=2)
    report = json.loads(result.stdout)
    assert report["devices"][0]["name"] == "4 1 EXACT 1 200"
    assert report["settings"]["DIPU_ACME_LANES"] == {"value": 4, "is_set": False}
    assert report["settings"]["DIPU_ACME_MODE"] == {"value": "EXACT", "is_set": True}
    assert report["vendor_settings"] == [
        {"name": "DIPU_ACME_LANES", "takes": "an integer from 1 to 8", "description": "The lanes."},
        {"name": "DIPU_ACME_MODE", "takes": "one of FAST, EXACT", "description": "The mode."},
    ]
    warned = re.findall(r"(\w+) is not a dipu setting.* Did you mean (\w+)", result.stderr)
    assert warned == [("DIPU_ACME_LANE", "DIPU_ACME_LANES")]


def test_info_describes_the_chosen_vendors(acme):
    text = info(DIPU_VENDOR=acme).stdout
    assert "  DIPU_ACME_LANES = 4 (default)\n" in text
    assert "  DIPU_ACME_LANES (an integer from 1 to 8): The lanes.\n" in text


@pytest.mark.parametrize("name", ["DIPU_ACME_LANES", "DIPU_CUDA_DEVICES_PER_CARD"])
def test_bad_value_stops_the_import(acme, name):
    result = python("-c", "import torch_dipu", check=False, DIPU_VENDOR=acme, **{name: 9})
    message = f"ValueError: {name}='9' is not valid. It takes an integer from 1 to 8."
    assert result.stderr.splitlines()[-1] == message


def test_vendor_that_declares_nothing_reads_dipus_and_the_built_in_vendors(acme):
    result = info("--json", DIPU_VENDOR=acme, DECLARING_FLAW="declares_nothing")
    assert json.loads(result.stdout)["devices"][0]["name"] == "0 0  1 200"


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 2])
def test_vendor_that_is_not_chosen_is_loaded_only_for_its_variables(acme, tmp_path, lanes):
    path = install_entry_points(tmp_path, {"acme": acme})
    result = info("--json", PYTHONPATH=path, DIPU_ACME_LANES=lanes, DIPU_SIM_SEED=3)
    report = json.loads(result.stdout)
    assert report["vendor"] == "host" and "is not a dipu setting" not in result.stderr
    assert report["settings"].get("DIPU_ACME_LANES") == (lanes and {"value": 2, "is_set": True})


def test_replay_knows_the_vendors_variables(tmp_path):
    (trace := tmp_path / "trace").write_text("a 0 512\nf 0\n")
    result = dipu("replay", trace, fresh=False, DIPU_SIM_SEED=3, DIPU_SIM_SEEDS=3)
    assert re.findall(r"(\w+) is not a dipu setting", result.stderr) == ["DIPU_SIM_SEEDS"]


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("no_size", "'DIPU_ACME_LANES' lacks struct_size"),
        ("no_name", "'' needs a name in capitals"),
        ("lower_case", "'DIPU_acme_lanes' needs a name in capitals"),
        ("no_prefix", "'ACME_LANES' needs a name in capitals"),
        ("dipus_name", "'DIPU_DEVICE_COUNT' is one of dipu's own"),
        ("taken_name", "'DIPU_SIM_SEED' is declared already"),
        ("no_kind", "'DIPU_ACME_LANES' needs a kind"),
        ("no_description", "'DIPU_ACME_LANES' lacks a description"),
        ("bad_default", "'DIPU_ACME_LANES' has the default '9', but takes an integer from 1 to 8"),
        ("empty_range", "'DIPU_ACME_LANES' has a minimum above its maximum"),
        ("stray_range", "'DIPU_ACME_LANES' has a minimum or maximum, but"),
        ("stray_choices", "'DIPU_ACME_LANES' has choices, but"),
        ("bad_choices", "'DIPU_ACME_MODE' needs different choices"),
    ],
)
def test_malformed_declaration_is_refused_by_name(acme, flaw, message, monkeypatch):
    monkeypatch.setenv("DECLARING_FLAW", flaw)
    with pytest.raises(RuntimeError, match=message):
        _C.Vendor(bytes(acme))


@pytest.mark.parametrize(
    ("flaw", "check", "detail"),
    [
        ("taken_name", "table.loads", "'DIPU_SIM_SEED' is declared already"),
        ("undeclared_switch", "table.settings", "DIPU_ACME_OFF is not declared"),
    ],
)
def test_conform_checks_declarations(acme, flaw, check, detail):
    suite = contract(acme, ["table"], DECLARING_FLAW=flaw)
    (result,) = [each for each in suite.results if each.name == check]
    assert failures_of(suite) and result.status == "wrong" and detail in result.detail
