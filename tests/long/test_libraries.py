"""The packages of requirements/stacks.txt and vision.txt, against the CPU. It downloads models."""

import functools
import importlib.util
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support.processes import dipu, python

RUNS = Path(__file__).with_name("library_runs.py")
# The jobs of one process, by the package that they need and the devices that they see.
GROUPS = {
    ("trl", 1): ["pipeline", "trainer_with_bf16_and_resume", "lora", "sft_trainer", "whisper"],
    ("accelerate", 2): ["generate"],
    ("timm", 1): ["timm", "torchvision"],
}
# CUDA's autocast and the CPU's narrow different ops.
TOLERANCES = {"trainer_with_bf16_and_resume": 2e-2}


@pytest.fixture(scope="module")
def results_on(tmp_path_factory):
    @functools.cache
    def run(vendor, group):
        path = tmp_path_factory.mktemp("results") / "results.pt"
        if vendor is None:
            python(RUNS, "cpu", path, *GROUPS[group])
        else:
            variables = {"DIPU_VENDOR": vendor, "DIPU_DEVICE_COUNT": group[1]}
            dipu("run", RUNS, "cuda", path, *GROUPS[group], **variables)
        return torch.load(path, map_location="cpu")

    return run


@pytest.mark.parametrize("vendor", ["host", "sim"])
@pytest.mark.parametrize("job", [job for jobs in GROUPS.values() for job in jobs])
def test_job_agrees_with_the_cpu(job, vendor, results_on):
    (group,) = (group for group, jobs in GROUPS.items() if job in jobs)
    if importlib.util.find_spec(group[0]) is None:
        pytest.skip(f"{group[0]} is not installed.")
    got, expected = results_on(vendor, group)[job], results_on(None, group)[job]
    for result in (got, expected):
        assert not isinstance(result, str), result
    tolerance = TOLERANCES.get(job, 1e-3)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
    pairs = zip(tree_leaves(got), tree_leaves(expected), strict=True)
    print(job, vendor, "differs by at most", max((a - b).abs().max().item() for a, b in pairs))


def test_bitsandbytes_takes_its_kernels_for_the_cpu():
    pytest.importorskip("bitsandbytes")
    from bitsandbytes import functional

    weights = torch.randn(64, 64)
    restored = [
        functional.dequantize_4bit(*functional.quantize_4bit(weights.to(device), quant_type="nf4"))
        for device in ("cuda", "cpu")
    ]
    assert restored[0].is_cuda
    torch.testing.assert_close(*restored, check_device=False)
    torch.testing.assert_close(restored[1], weights, atol=0.7, rtol=0)
