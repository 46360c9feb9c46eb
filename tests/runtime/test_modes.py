"""The three ways in which the device can appear."""

import ctypes
import io
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

import torch_dipu
from tests.support.processes import PROGRAMS, ROOT, run_program
from tests.support.set_ups import (
    HOST,
    REDIRECTED,
    slow,
    under,
)


def test_default_mode_shares_torch_cudas_names_and_leaves_private_use_free():
    assert torch_dipu.Stream is torch.cuda.Stream
    assert torch_dipu.devicectx is torch.cuda.device
    assert torch._C._get_privateuse1_backend_name() == "privateuseone"


def test_default_mode_takes_dipu_to_mean_cuda():
    second = torch.device("cuda:1")
    assert torch.device("dipu") == torch.device("cuda")
    assert torch.device("dipu:1") == torch.device("dipu", 1) == second
    x = torch.ones(2)
    with torch.device("dipu:1"):
        by_default = torch.ones(2)
    for made in (
        by_default,
        x.to("dipu:1"),
        x.cuda("dipu:1"),
        x.new_zeros(2, device="dipu:1"),
        x.untyped_storage().to(device=torch.device("dipu:1")),
        torch.logspace(0, 1, 3, device="dipu:1"),
        torch.ops.aten.ones([2], device="dipu:1"),
        torch.nn.Linear(1, 1).to("dipu:1").weight,
        torch.Generator("dipu:1"),
        torch.cuda.Stream("dipu:1"),
        torch.compile(lambda x: x.to("dipu:1") + 1, backend="eager", fullgraph=True)(x),
        torch.jit.CompilationUnit("def f(x):\n  return x.to(torch.device('dipu:1'))\n").f(x),
    ):
        assert made.device == second
    with torch.autocast("dipu"):
        assert (x.cuda()[None] @ x.cuda()[:, None]).dtype == torch.float16
    assert torch.accelerator.current_accelerator().type == "cuda"
    for word in ("dipux", "dipu:", "dipu:-1", "dipu0", "dip"):
        with pytest.raises(RuntimeError, match=r"[Dd]evice"):
            torch.device(word)


def test_dipu_means_cuda_without_a_wrapper_or_a_mode_that_would_slow_other_calls():
    assert torch.Tensor.to is torch._C.TensorBase.to and torch.device is type(torch.ones(1).device)
    assert torch.ones is torch._C._VariableFunctions.ones
    assert torch._C._len_torch_function_stack() == 0
    assert torch.ones(1, device="dipu").is_cuda


def test_dipu_means_cuda_in_a_hardened_build_whose_links_are_read_only(tmp_path):
    package, library = Path(torch.__file__).parent, tmp_path / "libtorch_hardened.so"
    source = ROOT / "tests" / "runtime" / "scenarios" / "parses_devices.cpp"
    flags = ["-std=c++20", "-shared", "-fPIC", "-fno-plt", "-Wl,-z,relro,-z,now", "-o", library]
    paths = [f"-L{package / 'lib'}", "-lc10"]
    subprocess.run([*shlex.split(os.environ.get("CXX", "c++")), source, *flags, *paths], check=True)
    type_of = ctypes.CDLL(str(library)).device_type_of
    assert type_of(b"dipu") == -1
    torch_dipu._C.read_dipu_as_cuda()
    assert [type_of(name) for name in (b"dipu", b"cuda", b"cpu", b"dip")] == [1, 1, 0, -1]


@under(REDIRECTED)
def test_redirected_mode_takes_cuda_to_mean_dipu():
    second = torch.device("dipu:1")
    for made in (
        torch.ones(2, device="cuda:1"),
        torch.tensor([1], device="cuda:1"),
        torch.ones(2).to("cuda:1"),
        torch.ones(2).cuda(1),
        torch.ones(2).to(1),
        torch.logspace(0, 1, 3, device="cuda:1"),
        torch.eye(2).to_sparse().cuda(1),
        torch.tril_indices(2, 2, device="cuda:1"),
        torch.eye(2).to_sparse_csr().to("cuda:1"),
        torch.randn_like(torch.ones(2), device="cuda:1"),
        torch.ones(2).dipu(0).cuda(1),
        torch.nn.Linear(1, 1).cuda(1).weight,
    ):
        assert made.device == second and made.is_cuda and made.is_dipu, made
    assert made.to("cuda:1") is made and made.cuda(1) is made and made.to(second) is made
    assert torch.cuda.FloatTensor([1]).is_dipu
    assert torch.rand(1, device="cuda", generator=torch.Generator("cuda")).is_dipu
    with torch.cuda.device(second), torch.device("cuda"):
        assert torch.ones(1).device == second == torch.cuda.current_stream().device
    file = io.BytesIO()
    torch.save(torch.ones(1).cuda(), file)
    file.seek(0)
    assert torch.load(file, map_location={"cuda:0": "cuda:1"}).device == second
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:2")


@pytest.mark.parametrize("name", ["autocast", *map(slow, ["grad_scaler", "rnn", "sdpa"])])
def test_redirected_mode_runs_programs_that_do_not_ask_the_device_type(name):
    run_program(PROGRAMS / f"core_{name}.py", DITORCH_SHOW_DEVICE_AS_CUDA=0)


def test_separate_mode_leaves_cuda_alone():
    def program():
        def cuda_names():
            primitives = {k: v for k, v in vars(torch._C).items() if "cuda" in k}
            return vars(torch.cuda) | primitives

        before = cuda_names()
        import torch_dipu

        assert cuda_names() == before
        torch.manual_seed(5)
        os.environ["CUDA_VISIBLE_DEVICES"] = "3,2"
        x = torch.ones(2, device="dipu:1")
        assert torch.dipu.device_count() == 2 and torch.dipu.initial_seed() == 5
        assert x.is_dipu and not x.is_cuda and torch.dipu is torch_dipu.dipu

    HOST.call(program, imports_dipu=False, DIPU_MOCK_CUDA="FALSE", DIPU_DEVICE_COUNT=4)


@pytest.mark.parametrize("version", ["2.14.1+cu130", "2.14.1rc2", "2.14.1a0+git1", "2.14.1.dev3"])
def test_torch_version_is_a_number_for_any_kind_of_release(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    assert torch_dipu.dipu.get_dipu_torch_version() == 21401
