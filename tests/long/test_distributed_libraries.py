"""accelerate, Lightning and DeepSpeed, from requirements/stacks.txt, under torchrun."""

import importlib.util
from pathlib import Path

import pytest

from tests.distributed.set_ups import FOUR_DEVICES
from tests.support.processes import dipu

JOBS = {"accelerate": ["accelerate"], "lightning": ["lightning"], "deepspeed": ["zero2", "zero3"]}


@pytest.mark.parametrize("vendor", ["host", "sim", "ascend"])
@pytest.mark.parametrize("package", JOBS)
def test_training_agrees_with_the_cpu(package, vendor):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed.")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("distributed_runs.py")
    result = dipu(
        "run",
        *torchrun,
        script,
        *JOBS[package],
        NCCL_SOCKET_IFNAME="lo",
        **FOUR_DEVICES[vendor].variables(),
    )
    for job in JOBS[package]:
        assert all(f"{job} agrees on rank {rank}." in result.stdout for rank in (0, 1))
