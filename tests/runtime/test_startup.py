"""Import order, autoloading, visible devices and a change of torch."""

import functools
import importlib
import os
import sys

import pytest
import torch

import _dipu_entry
import torch_dipu
from tests.support import processes
from tests.support.set_ups import (
    HOST,
    under,
)

python_code = functools.partial(processes.python_code, fresh=True)
USE_THE_DEVICE = "x = torch.ones(2, device='cuda:1'); "
USE_THE_DEVICE += "assert torch.cuda.is_available() and x.is_cuda and x.sum().item() == 2"


def test_imported_before_torch():
    python_code("import torch_dipu, torch; " + USE_THE_DEVICE, DIPU_AUTOLOAD=1)


@pytest.mark.slow
def test_imported_after_libraries_that_have_looked_at_cuda():
    def program():
        for name in ("_dynamo.device_interface", "distributed", "utils.data"):
            importlib.import_module(f"torch.{name}")
        from torch.cuda import Event, Stream, current_device, device_count, is_available
        from transformers import GPT2Model  # noqa: F401

        class Tagged(Stream):
            pass

        torch.manual_seed(3)
        torch.ones(2, requires_grad=True).sum().backward()
        torch.accelerator.current_accelerator()
        import torch_dipu  # noqa: F401

        x = torch.ones(2, device="cuda:1")
        assert torch.cuda.is_available() and x.is_cuda and x.sum().item() == 2
        assert is_available() and device_count() == 2 and current_device() == 0
        assert torch.cuda.initial_seed() == 3
        assert type(Stream()) is torch.cuda.Stream and type(Event()) is torch.cuda.Event
        assert isinstance(Tagged(), Tagged) and Tagged().query()
        assert torch.accelerator.current_accelerator().type == "cuda"
        interface = torch._dynamo.device_interface.CudaInterface
        assert interface.exchange_device(1) == 0 and interface.get_raw_stream(1) == 0
        x.requires_grad_().sum().backward()
        assert x.grad.tolist() == [1, 1]

    HOST.call(program, imports_dipu=False, finalizes=True)


def test_autoload():
    python_code("import torch; " + USE_THE_DEVICE, DIPU_AUTOLOAD=" Yes")


@pytest.mark.slow
def test_without_autoload_torch_is_untouched():
    python_code("import sys, torch; assert 'torch_dipu' not in sys.modules", DIPU_AUTOLOAD=None)


@pytest.mark.parametrize(
    ("text", "loads"),
    [(text, False) for text in ("", "0", "00", "FALSE", " off\r", '"no"', "N")]
    + [(text, True) for text in ("1", "10", "On", "y", "nonsense", "-", "0no")],
)
def test_autoload_leaves_all_but_plain_no_to_the_table(text, loads, monkeypatch):
    monkeypatch.setenv("DIPU_AUTOLOAD", text)
    monkeypatch.setitem(sys.modules, "torch_dipu", None)  # Makes an import raise.
    if loads:
        with pytest.raises(ImportError):
            _dipu_entry.autoload()
    else:
        assert _dipu_entry.autoload() is None


def test_visible_devices_are_read_at_first_use():
    def program():
        for text, count in [
            ("", 0),
            ("-1", 0),
            ("2", 1),
            (" 3, 1 ,", 2),
            ('"0,1"', 2),
            ("1,1", 0),
            ("0,9,1", 1),
            ("0,x", 1),
            ("3,-1,2", 1),
            ("3,0,7", 2),
        ]:
            os.environ["CUDA_VISIBLE_DEVICES"] = text
            assert torch.cuda.device_count() == count, text
        torch.ones(1, device="cuda:1")
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2"
        assert torch.cuda.device_count() == 2
        assert [torch_dipu._C.device_facts(i)["ordinal"] for i in range(2)] == [3, 0]
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:2")

    result = HOST.call(program, DIPU_DEVICE_COUNT=4)
    assert "CUDA_VISIBLE_DEVICES='3,0,7' is read only up to '7'" in result.stderr


@under(HOST.but(CUDA_VISIBLE_DEVICES=""))
def test_with_no_visible_device_cpu_code_still_runs():
    assert not torch.cuda.is_available() and not torch.accelerator.is_available()
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    weight.sum().backward()
    optimizer.step()
    assert weight.tolist() == [0, 0] and not weight.is_pinned()
    with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
        weight.cuda()


def test_another_torch_gets_the_command_that_rebuilds():
    code = "import torch; torch.__version__ = '2.12.9'; import torch_dipu"
    result = processes.python_code(code, check=False)
    problem, command = result.stderr.splitlines()[-2:]
    assert problem.startswith("ImportError: dipu is built for torch-")
    assert "but this is torch-2.12.9" in problem
    assert f"{sys.executable} -m pip install --force-reinstall" in command
