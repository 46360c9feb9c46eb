"""When dipu's own libraries appear, and what they take the place of."""

import importlib.metadata
import importlib.util
import sys

import pytest

from tests.support.processes import dipu
from tests.support.set_ups import HOST, SEPARATE, under
from torch_dipu._supplied.catalog import CATALOG
from torch_dipu._supplied.finder import PACKAGES

NOTICE = "dipu: using dipu's own apex."


def test_the_catalog_lists_the_packages():
    assert {each.stem for each in PACKAGES.iterdir()} - {"__pycache__"} == CATALOG.keys()


def test_metadata_answers_as_libraries_ask():
    assert importlib.metadata.version("Flash-Attn") == importlib.metadata.version("flash_attn")
    assert "flash_attn" in importlib.metadata.packages_distributions()["flash_attn"]
    assert not list(importlib.metadata.distributions(name="apex", path=[]))


@under(SEPARATE, HOST.but(DIPU_SUPPLY_LIBRARIES=" Off"))
def test_none_appears_without_the_device_or_when_turned_off():
    assert importlib.util.find_spec("apex") is None
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("apex")


def test_a_missing_name_fails_as_any_does():
    import apex

    assert not hasattr(apex, "amp")
    with pytest.raises(ModuleNotFoundError, match=r"apex\.contrib"):
        import apex.contrib


def test_a_program_may_import_one_before_torch(tmp_path):
    script = tmp_path / "first.py"
    script.write_text("import apex\nimport amp_C\nimport torch\nassert torch.cuda.is_available()\n")
    assert dipu("run", script).stderr.count(NOTICE) == 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """On the path, with apex not yet imported."""
    importlib.import_module("apex")
    monkeypatch.syspath_prepend(tmp_path)
    loaded = {k: sys.modules.pop(k) for k in [*sys.modules] if k.partition(".")[0] == "apex"}
    yield tmp_path
    for name in [k for k in sys.modules if k.partition(".")[0] == "apex"]:
        del sys.modules[name]
    sys.modules.update(loaded)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("file", ["apex.py", "apex/__init__.py"])
def test_a_users_own_module_stays(folder, file):
    write(folder, {file: "MINE = 1"})
    assert importlib.import_module("apex").MINE == 1
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("apex")


def test_a_mere_folder_hides_nothing(folder):
    write(folder, {"apex/README.md": ""})
    assert importlib.import_module("apex").optimizers.FusedAdam


def test_the_real_library_gives_what_ours_lacks(folder):
    fails = "import amp_C; raise OSError"
    files = {"apex/__init__.py": fails, "apex/optimizers/__init__.py": fails}
    files |= {"apex/optimizers/fused_adam.py": fails, "apex/optimizers/rare.py": "THEIRS = 1"}
    write(folder, files | {"apex/mlp/__init__.py": "THEIRS = 2"})
    assert importlib.import_module("apex.optimizers.fused_adam").FusedAdam
    assert importlib.import_module("apex.optimizers.rare").THEIRS == 1
    assert importlib.import_module("apex.mlp").THEIRS == 2


@pytest.mark.slow
def test_transformers_does_not_expect_apexs_amp():
    from transformers.utils import is_apex_available

    assert not is_apex_available()
