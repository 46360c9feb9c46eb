"""Plain `pip install .` into an environment with no torch, which it downloads."""

import os
import shutil
import subprocess
import venv

from tests.processes import PROGRAMS, ROOT


def test_install_brings_its_own_torch_and_works_away_from_the_source(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    built = shutil.ignore_patterns(".*", "build", "_native", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=built)
    venv.create(environment, with_pip=True)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([environment / "bin" / "pip", "install", source], env=clean, check=True)
    shutil.rmtree(source)

    command = [environment / "bin" / "dipu", "run", PROGRAMS / "core_convnet.py"]
    assert subprocess.check_output(command, env=clean, cwd=tmp_path, text=True) == "ok\n"
