"""Each way of installing, into an environment with no torch. The source is gone when it runs."""

import shutil
from pathlib import Path

import pytest

from tests.long.installs import TRANSFORMERS, Environment, copy_source


def as_folder(source, tools):
    return source


def as_sdist(source, tools):
    tools.install("build")
    tools.run("python", "-m", "build", "--sdist", "--outdir", tools.folder, source)
    return next(tools.folder.glob("dipu-*.tar.gz"))


def as_wheel(source, tools):
    tools.run("pip", "wheel", "--no-deps", "--wheel-dir", tools.folder, source)
    return next(tools.folder.glob("dipu-*.whl"))


def as_git_url(source, tools):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        tools.run(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_folder, as_sdist, as_wheel, as_git_url])
def test_installed_dipu_runs_the_example_and_serves_a_vendor(package, tmp_path):
    source = copy_source(tmp_path / "source")
    requirement = package(source, Environment(tmp_path / "tools"))
    user = Environment(tmp_path / "user")
    user.install(requirement)
    shutil.rmtree(source)

    # Before transformers, which would bring what dipu had forgotten to ask for.
    assert "passed    kernels.abs" in user.run("dipu", "conform", "host", "--only", "kernels.abs")
    user.install(*TRANSFORMERS, "cmake")
    user.check_example("host")

    config = Path(user.run("dipu", "info", "--cmake-dir").strip())
    assert config.is_relative_to(user.folder)
    user.run("dipu", "new-vendor", "mychip")
    user.run("cmake", "-S", "mychip", "-B", "built", f"-Ddipu_DIR={config}")
    user.run("cmake", "--build", "built")
    user.install("./mychip")
    assert "mychip passes" in user.run("dipu", "conform")
    shutil.rmtree(user.folder)  # It has gigabytes.
