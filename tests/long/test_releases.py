"""scripts/check_releases runs this, and names the releases in RELEASES. It takes hours."""

import os
import shutil

import pytest

from tests.conform.support import shell
from tests.long.installs import TRANSFORMERS, Environment, copy_source

RELEASES = os.environ.get("RELEASES", "").split() or ["2.11.0", "2.12.0", "2.13.0", "2.14.1"]
pytestmark = pytest.mark.skipif(
    "RELEASES" not in os.environ, reason="scripts/check_releases runs it"
)


@pytest.fixture(scope="module")
def vendor_wheel(tmp_path_factory):
    """Built once, so that every release gets the same binary."""
    folder = tmp_path_factory.mktemp("vendor")
    shell("dipu new-vendor mychip && pip wheel ./mychip", folder, folder / "packages")
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("release", RELEASES)
def test_release_runs_everything_on_host_and_on_one_vendor_binary(release, vendor_wheel, tmp_path):
    user = Environment(tmp_path / "user")
    try:
        user.install(f"torch=={release}", *TRANSFORMERS)
        user.install(copy_source(tmp_path / "source"))
        for vendor in ("host", "mychip"):
            if vendor == "mychip":
                user.install(vendor_wheel)
            report = user.run("dipu", "conform")
            assert f"PyTorch {release}" in report
            assert f"{vendor} passes" in report
            user.check_programs(vendor)
            user.check_example(vendor)
            print(
                f"\nPyTorch {release}, {vendor}: conform, the core_ programs and the example pass"
            )
    finally:
        shutil.rmtree(tmp_path)  # It has gigabytes.
