"""An installed torch_npu, played by a package that loads itself with torch as the real one does."""

from pathlib import Path

import pytest

from tests.support.processes import dipu, python_code

PROBE = Path(__file__).with_name("probe_torch_npu.py")


@pytest.fixture
def site(tmp_path):
    metadata = tmp_path / "torch_npu-2.13.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: torch-npu\nVersion: 2.13.0\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:load\n")
    (tmp_path / "torch_npu.py").write_text(
        "import torch; torch.utils.rename_privateuse1_backend('npu'); load = lambda: None"
    )
    (tmp_path / "sitecustomize.py").write_text("IS_THE_USERS = True\n")
    return tmp_path


@pytest.mark.slow
def test_dipu_run_hides_it_from_the_program_and_its_children(site):
    result = dipu("run", PROBE, "again", PYTHONPATH=site)
    assert result.stdout.split() == ["cuda:0", "cuda:0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("imports", "autoload"),
    [("torch_dipu, torch", None), ("ditorch, torch", None), ("torch, torch_dipu", "0")],
)
def test_each_fix_that_the_error_names_works(site, imports, autoload):
    code = f"import importlib.util, {imports}; print(importlib.util.find_spec('torch_npu'))"
    result = python_code(code, PYTHONPATH=site, TORCH_DEVICE_BACKEND_AUTOLOAD=autoload)
    assert result.stdout.splitlines()[-1] == "None"


def test_the_import_names_the_fix_if_it_came_first(site):
    result = python_code("import torch, torch_dipu", check=False, PYTHONPATH=site)
    assert "RuntimeError: torch_npu has been loaded" in result.stderr
    assert "`dipu run`" in result.stderr


@pytest.mark.slow
def test_autoloading_names_the_fix_if_it_would_come_second(site):
    code = f"import sys; sys.path.append({str(site)!r}); import torch"
    result = python_code(code, check=False, DIPU_AUTOLOAD=1)
    assert "RuntimeError: torch_npu has been loaded, or is loading" in result.stderr
