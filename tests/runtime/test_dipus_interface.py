"""DIPU's names, which must work in every mode."""

import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_dipu
from tests.support.set_ups import HOST, under
from torch_dipu import dipu

# These are the names that ditorch has for the modes.
pytestmark = under(
    HOST,
    HOST.but("redirected", DITORCH_SHOW_DEVICE_AS_CUDA=0),
    HOST.but("separate", DITORCH_DISABLE_MOCK=1),
)
KIND = dipu.diputype
SECOND = torch.device(KIND, 1)


def test_names(set_up):
    assert (KIND, dipu.vendor_type) == ("cuda" if set_up is HOST else "dipu", "HOST")
    assert all(getattr(torch_dipu, name) is getattr(dipu, name) for name in dipu.__all__)
    major, minor, patch = map(int, torch.__version__.partition("+")[0].split("."))
    assert dipu.get_dipu_torch_version() == major * 10000 + minor * 100 + patch


@pytest.mark.fresh
def test_devices():
    assert dipu.is_available() and dipu.device_count() == 2 and not dipu.is_initialized()
    x = torch.arange(3.0).dipu(1)
    assert dipu.is_initialized() and x.device == SECOND and x.dipu(1) is x
    assert x.is_dipu and not x.cpu().is_dipu
    assert x.cpu().untyped_storage().dipu().is_dipu
    with dipu.device_of(x):
        assert dipu.current_device() == 1
        with dipu.devicectx(0), dipu.device_of(x.cpu()):
            assert torch.ones(1).dipu().device.index == 0
    dipu.set_device(SECOND)
    assert torch.accelerator.current_device_index() == 1
    assert torch.accelerator.current_accelerator().type == KIND
    dipu.set_device(0)
    dipu.synchronize(SECOND)
    assert dipu.get_device_capability() == (8, 0) and dipu.can_device_access_peer(0, 1)
    assert dipu.get_device_name(1) == dipu.get_device_properties(SECOND).name
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1).dipu(2)
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()


def test_proxies():
    assert dipu.GetDeviceStaticProxy(lambda device: device)(device="dipu:1") == SECOND
    assert dipu.GetDeviceProxy(lambda self, device: device)(None, 1) == SECOND
    assert dipu.GetDeviceProxy(torch.Tensor.to)(torch.ones(1), "dipu").is_dipu


def test_streams():
    stream = dipu.Stream(SECOND)
    start, end = dipu.Event(enable_timing=True), dipu.Event(enable_timing=True)
    with dipu.stream(stream):
        assert dipu.current_stream() == stream and dipu.current_device() == 1
        start.record()
        torch.ones(2).dipu().record_stream(dipu.default_stream())
        stream.record_event(end)
    assert dipu.current_device() == 0 and dipu.current_stream(1) == dipu.default_stream(1)
    dipu.current_stream().wait_stream(stream)
    stream.synchronize()
    assert start.elapsed_time(end) >= 0 and stream.dipu_stream and end.dipu_event
    assert not dipu.is_current_stream_capturing()
    with dipu.nvtx.range("step {}", 1):
        assert dipu.nvtx.range_push("inner") == dipu.nvtx.range_pop() == 1


def test_random():
    torch.manual_seed(4)
    assert dipu.initial_seed() == dipu.default_generators[1].initial_seed() == 4
    states = dipu.get_rng_state_all()
    first = torch.rand(4, device=SECOND)
    dipu.set_rng_state_all(states)
    assert torch.equal(torch.rand(4, device=SECOND), first)
    assert torch.equal(
        torch.rand(4, device=SECOND, generator=torch.Generator(KIND).manual_seed(4)), first
    )
    dipu.seed_all()
    assert dipu.initial_seed() == dipu.default_generators[1].initial_seed() != 4


def test_recomputation_draws_the_same_dropout():
    for reentrant in (False, True):
        ones = torch.ones(100).dipu().requires_grad_()
        dropped = checkpoint(nn.Dropout(), ones, use_reentrant=reentrant)
        dropped.sum().backward()
        assert torch.equal(dropped, ones.grad)


def test_training():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    data = torch.randn(2, 5, 8)
    expected = layer(data).square().mean()
    layer.dipu(1)
    optimizer, scaler = torch.optim.AdamW(layer.parameters()), dipu.amp.GradScaler()
    assert isinstance(scaler, dipu.amp.GradScaler)
    with dipu.amp.autocast():
        x = data.pin_memory().dipu(1, non_blocking=True)
        hidden = layer.linear1(x)
        assert hidden.dtype == torch.float16
        assert hidden.exp().dtype == hidden.sum().dtype == hidden.norm().dtype == torch.float32
        assert torch.atan2(hidden, hidden.float()).dtype == torch.float32
        loss = layer(x).square().mean()
    before = layer.linear1.weight.clone()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    torch.testing.assert_close(loss.cpu(), expected, rtol=1e-2, atol=1e-2)
    assert not torch.equal(before, layer.linear1.weight)


def test_saving_and_sparse():
    file = io.BytesIO()
    torch.save(torch.eye(2).to_sparse().dipu(1) * 3, file)
    file.seek(0)
    loaded = torch.load(file)
    assert loaded.device == SECOND and loaded.to_dense().tolist() == [[3, 0], [0, 3]]
