"""dipu in environments of its own, away from the checkout. They download PyTorch and distilgpt2."""

import os
import shutil
import subprocess
import sys

from tests.support.processes import PROGRAMS, ROOT

EXAMPLE = ROOT / "examples" / "finetune_gpt2.py"
# A pin for each Python.
TRANSFORMERS = [
    line
    for line in (ROOT / "requirements" / "run.txt").read_text().splitlines()
    if line.startswith("transformers")
]


def copy_source(target):
    """What a fresh clone would have, with the changes that are not committed yet."""
    built = shutil.ignore_patterns(".*", "build", "_native", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, target, ignore=built)


class Environment:
    """Commands run in its own folder, with none of the tests' variables."""

    def __init__(self, folder):
        self.folder = folder
        subprocess.check_call([os.environ.get("PYTHON", sys.executable), "-m", "venv", folder])
        ours = ("DIPU_", "PYTHONPATH", "OMP_NUM_THREADS")
        self._variables = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self._variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(self, *command, **variables):
        """Returns all that it printed."""
        run = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self._variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert run.returncode == 0, run.stdout
        return run.stdout

    def install(self, *requirements):
        self.run("pip", "install", "--quiet", *requirements)

    def check_example(self, vendor):
        output = self.run("dipu", "run", EXAMPLE, "--steps", 3)
        assert f"using vendor {vendor} " in output
        assert "Training on cuda:0" in output

    def check_programs(self, vendor):
        for program in sorted(PROGRAMS.glob("core_*.py")):
            output = self.run("dipu", "run", program, DIPU_DEVICE_COUNT="2")
            assert f"using vendor {vendor} " in output
            assert "ok" in output.splitlines(), output
