"""`set_sync_debug_mode`. Which calls wait is from PyTorch's CUDA kernels and its own tests."""

import types
import warnings
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn import functional

import torch_dipu
from tests.support.set_ups import (
    HOST,
    SEPARATE,
    SIM,
    under,
)

WORDS = "called a synchronizing CUDA operation"

WAITING = {
    "item": lambda t: t.number.item(),
    "bool": lambda t: bool(t.number),
    "tolist": lambda t: t.x.tolist(),
    "download": lambda t: t.x.cpu(),
    "upload": lambda t: torch.tensor([1.0], device="cuda"),
    "blocking pinned copy": lambda t: t.x.copy_(t.pinned),
    "equal": lambda t: torch.equal(t.x, t.x),
    "nonzero": lambda t: t.x.nonzero(),
    "to_sparse": lambda t: t.x.to_sparse(),
    "normal with a tensor of deviations": lambda t: torch.normal(t.x, t.x),
    "histc with no range": lambda t: t.x.histc(),
    "masked_select": lambda t: t.x.masked_select(t.mask),
    "unique": lambda t: t.x.unique(),
    "get by mask": lambda t: t.x[t.mask],
    "get by the CPU's integers": lambda t: t.x[[0, 2]],
    "put by mask": lambda t: t.x.__setitem__(t.mask, t.number),
    "put by the CPU's integers": lambda t: t.x.__setitem__([0, 2], t.number),
    "one_hot": lambda t: functional.one_hot(t.index),
    "repeat_interleave": lambda t: t.x.repeat_interleave(t.index),
    "checked inverse": lambda t: torch.linalg.inv(t.x.diag()),
    "eigh": lambda t: torch.linalg.eigh(t.x.diag()),
    "stream": lambda t: torch.cuda.current_stream().synchronize(),
}
NOT_WAITING = {
    "kernel": lambda t: t.x + 1,
    "fallback": lambda t: t.x.sort().values.any(),
    "number of the CPU's": lambda t: t.x * torch.tensor(2.0),
    "download": lambda t: t.x.to("cpu", non_blocking=True),
    "upload": lambda t: t.pinned.to("cuda", non_blocking=True),
    "empty copy": lambda t: t.x[:0].cpu(),
    "other device": lambda t: t.x.to("cuda:1"),
    "conversion": lambda t: t.x.half(),
    "get by integers": lambda t: t.x[t.index],
    "get by the CPU's mask": lambda t: t.x[torch.tensor([True, False, True])],
    "put by integers": lambda t: t.x.__setitem__(t.index, t.number),
    "fill by mask": lambda t: t.x.__setitem__(t.mask, 1.0),
    "one_hot": lambda t: functional.one_hot(t.index, 3),
    "repeat_interleave": lambda t: t.x.repeat_interleave(t.index, output_size=3),
    "unchecked inverse": lambda t: torch.linalg.inv_ex(t.x.diag()),
    "randperm": lambda t: torch.randperm(100, device="cuda"),
    "event": lambda t: torch.cuda.current_stream().record_event().synchronize(),
    "device": lambda t: torch.cuda.synchronize(),
}


@pytest.fixture
def tensors():
    x = torch.tensor([1.0, 2.0, 3.0], device="cuda")
    return types.SimpleNamespace(
        x=x, number=x.sum(), mask=x > 1, index=x.long() - 1, pinned=x.cpu().pin_memory()
    )


@contextmanager
def sync_debug_mode(mode):
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@under(HOST, SIM)  # The fallback of `sim` waits for every op.
@pytest.mark.parametrize("call", WAITING)
def test_call_that_waits_on_cuda_is_reported(tensors, call):
    with sync_debug_mode("error"), pytest.raises(RuntimeError, match=WORDS):
        WAITING[call](tensors)
    with sync_debug_mode("warn"), pytest.warns(UserWarning, match=WORDS) as heard:
        WAITING[call](tensors)
    assert len(heard) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        WAITING[call](tensors)


@under(HOST, SIM)
@pytest.mark.parametrize("call", NOT_WAITING)
def test_call_that_does_not_wait_on_cuda_passes(tensors, call):
    with sync_debug_mode("error"):
        assert torch.cuda.get_sync_debug_mode() == 2
        NOT_WAITING[call](tensors)


def test_training_step_passes_until_its_loss_is_read():
    torch.manual_seed(0)
    layers = nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.Sequential(*layers, nn.Conv1d(4, 9, 1), nn.BatchNorm1d(9)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    with sync_debug_mode("error"):
        tokens = torch.randint(9, (2, 8), device="cuda")
        with torch.autocast("cuda"):
            loss = functional.cross_entropy(model(tokens[:, :4]), tokens)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        with pytest.raises(RuntimeError, match=WORDS):
            loss.item()


@pytest.mark.fresh
@under(SEPARATE)
def test_under_dipus_own_name():
    tensor = torch.ones(1, device="dipu")
    with pytest.raises(RuntimeError, match="expected one of default, warn, error"):
        torch_dipu.dipu.set_sync_debug_mode("loud")
    torch_dipu.dipu.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="called a synchronizing"):
        tensor.item()
