"""Code that was built for NVIDIA's GPUs never gets the device's addresses."""

import importlib
import operator
import sys

import numpy
import pytest
import torch
from torch.utils.dlpack import DLDeviceType

from torch_dipu import _patches
from torch_dipu._patches import late

WHY = "not available on dipu's vendor host: .*NVIDIA"
# A library is known by the file that it was registered in. `torch.ops` needs it to stay.
LIBRARY = torch._C._dispatch_library("DEF", "on_nvidia", "", "/src/kernels.cu", 1)


def test_array_interface_and_dlpack_refuse():
    x = torch.arange(3.0, device="cuda")
    with pytest.raises(RuntimeError, match=WHY):
        hasattr(x, "__cuda_array_interface__")
    for exported in (x, torch.to_dlpack(x)):
        with pytest.raises(BufferError, match=WHY):
            numpy.from_dlpack(exported)
    with pytest.raises(NotImplementedError, match=WHY):
        torch.cuda.Stream().__cuda_stream__()
    assert not hasattr(x, "__dlpack_c_exchange_api__")
    assert not hasattr(x.cpu(), "__cuda_array_interface__")


def test_dlpack_still_works_within_pytorch_and_on_the_cpu():
    x = torch.zeros(3, device="cuda:1")
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)).add_(1)
    torch.from_dlpack(x, copy=True).add_(1)
    assert x.tolist() == torch.from_dlpack(x, device="cpu").tolist() == [1, 1, 1]
    copied = x.__dlpack__(dl_device=(DLDeviceType.kDLCPU, 0))
    assert torch.from_dlpack(copied).tolist() == [1, 1, 1]
    assert numpy.from_dlpack(torch.from_dlpack(numpy.ones(2))).tolist() == [1, 1]


def test_memory_of_a_real_gpu_is_not_taken_for_the_devices():
    class OnNvidia:
        def __dlpack_device__(self):
            return DLDeviceType.kDLCUDA, 0

        def __dlpack__(self, **options):
            pytest.fail("It was asked for its address.")

    for foreign in (OnNvidia(), torch._C._to_dlpack(torch.ones(1, device="cuda"))):
        with pytest.raises(BufferError, match="cannot use an NVIDIA GPU's memory"):
            torch.from_dlpack(foreign)


def test_kernels_from_cuda_sources_give_way():
    def nvidias(x):
        pytest.fail("NVIDIA's kernel was called.")

    others = {"both": "CPU", "neutral": "CompositeExplicitAutograd", "only": None}
    for name, key in others.items():
        LIBRARY.define(f"{name}(Tensor x) -> Tensor", "")
        LIBRARY.impl(name, "CUDA", nvidias)
        if key:
            LIBRARY.impl(name, key, lambda x: x + x.is_cuda)
    x = torch.ones(1, device="cuda")
    assert torch.ops.on_nvidia.both(x).is_cuda
    assert [torch.ops.on_nvidia.both(x).item(), torch.ops.on_nvidia.neutral(x).item()] == [1, 2]
    with pytest.raises(NotImplementedError, match=WHY):
        torch.ops.on_nvidia.only(x)


def test_view_from_cuda_sources_is_not_taken_for_an_op_in_place():
    LIBRARY.define("tail(Tensor(a) x) -> Tensor(a)", "")
    for key in ("CUDA", "CPU"):
        LIBRARY.impl("tail", key, lambda x: x[1:])
    x = torch.arange(3.0, device="cuda")
    assert torch.ops.on_nvidia.tail(x).tolist() == [1, 2]


def test_every_late_target_in_pytorch_exists():
    for each in _patches.late_replacements():
        if each.module.startswith("torch."):
            operator.attrgetter(each.target)(importlib.import_module(each.module))


def test_late_action_runs_after_the_import_or_at_once(tmp_path, monkeypatch):
    (tmp_path / "comes_later.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    late.when_imported("comes_later", lambda module: seen.append(module.value))
    late.when_imported("is_not_installed", seen.append)
    assert importlib.util.find_spec("comes_later") and seen == []
    assert importlib.util.find_spec("is_not_installed") is None
    importlib.import_module("comes_later")
    late.when_imported("comes_later", seen.append)
    assert seen == [1, sys.modules.pop("comes_later")]
