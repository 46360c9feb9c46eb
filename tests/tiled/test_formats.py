"""Runs the modules beside this one in a child on `sim`, since `host` has no tiled formats."""

import pytest
import torch

from tests.support.processes import build_vendor, forked_code
from tests.tiled.support import cast, format_of, run_in_child

SEND = """
    import multiprocessing, torch
    import torch.multiprocessing

    def receive(pipe):
        from tests.tiled.support import format_of
        tiled = pipe.recv()
        pipe.send((format_of(tiled), tiled.tolist()))

    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    receiver = context.Process(target=receive, args=[there])
    receiver.start()
    there.close()
    from tests.tiled.support import sample
    values, tiled = sample(shape=(3, 18))
    here.send(tiled)
    assert here.recv() == ("FRACTAL_NZ", values.tolist())
    assert torch.equal(tiled.cpu(), values)
    receiver.join()
"""


def test_formats_on_sim():
    run_in_child(["casts", "views", "values", "training"])


def test_formats_on_the_dipu_device_type_and_without_kernels():
    quick = "alias or checkpoint or printing or a_copy or module_keeps or inference_agrees"
    modules = ["views", "values", "training"]
    run_in_child(modules, "-k", quick, DIPU_MOCK_CUDA=0, DIPU_SIM_GROUPS="-kernels")


def test_a_vendor_that_works_on_tiles(tmp_path):
    run_in_child(["vendor_work"], DIPU_VENDOR=build_vendor(tmp_path, source="tiled"))


def test_tiled_tensor_reaches_another_process():
    forked_code(SEND, DIPU_VENDOR="sim")


def test_a_vendor_without_formats_has_only_the_base_ones():
    tensor = torch.ones(2, 3, device="cuda")
    assert format_of(tensor) == "ND" and format_of(cast(tensor, "NCHW")) == "NCHW"
    with pytest.raises(RuntimeError, match="FRACTAL_NZ: dipu's vendor host has no tiled formats"):
        cast(tensor, "FRACTAL_NZ")
