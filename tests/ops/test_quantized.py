"""Quantized tensors on the device."""

import io

import pytest
import torch

import torch_dipu  # noqa: F401
from tests.support.set_ups import HOST, SIM, under

pytestmark = [under(HOST, SIM), pytest.mark.filterwarnings("ignore:.*deprecated")]


def by_tensor(device):
    values = torch.linspace(-2, 2, 12, device=device).view(3, 4)
    return torch.quantize_per_tensor(values, 0.1, 30, torch.quint8)


def by_channel(device):
    values = torch.linspace(-2, 2, 12, device=device).view(3, 4)
    scales = torch.tensor([0.1, 0.2, 0.3], device=device)
    return torch.quantize_per_channel(
        values, scales, torch.arange(3, device=device), 0, torch.qint8
    )


def reloaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


def assert_same(on_device, on_cpu):
    assert on_device.is_cuda
    assert on_device.qscheme() == on_cpu.qscheme()
    assert torch.equal(on_device.int_repr(), on_cpu.int_repr().cuda())
    assert torch.equal(on_device.dequantize(), on_cpu.dequantize().cuda())


@pytest.mark.parametrize("quantize", [by_tensor, by_channel])
@pytest.mark.parametrize("change", [torch.clone, reloaded, lambda x: x[1:], lambda x: x[None]])
def test_copies_and_views(quantize, change):
    assert_same(change(quantize("cuda")), change(quantize("cpu")))


@pytest.mark.parametrize("quantize", [by_tensor, by_channel])
def test_moving_there_and_back(quantize):
    assert_same(quantize("cpu").cuda(), quantize("cuda").cpu())


@pytest.mark.parametrize(
    "compute",
    [
        torch.relu,
        torch.relu_,
        lambda x: x.t().flip(0),
        lambda x: x.fill_(0.7),
        lambda x: x.max(1).values,
        lambda x: x.copy_(x.dequantize() / 2),
        lambda x: torch.index_select(
            x, 0, torch.tensor([2, 0], device=x.device), out=x[:0].clone()
        ),
        lambda x: torch.ops.quantized.add(x, x, 0.2, 5),
    ],
)
def test_arithmetic(compute):
    assert_same(compute(by_tensor("cuda")), compute(by_tensor("cpu")))
