import pytest
import torch

triton = pytest.importorskip("triton", reason="Triton has no wheel for this platform.")
tl = triton.language


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to("cuda", dtype)


def assert_near(result, exact):
    """Within a few roundings of the result's dtype, at the scale of the largest value."""
    bound = max(2 * torch.finfo(result.dtype).eps, 1e-5) * exact.abs().max().item()
    torch.testing.assert_close(result.cpu().double(), exact.cpu(), rtol=0, atol=bound)


@triton.jit
def _apply(target, first, second, function: tl.constexpr, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(target + at, function(tl.load(first + at), tl.load(second + at)))


def applied(function, first, second=None, dtype=None):
    """A Triton function of two blocks, on CPU tensors whose length is a power of two."""
    first = first.cuda()
    target = torch.empty_like(first, dtype=dtype)
    _apply[(1,)](target, first, first if second is None else second.cuda(), function, len(first))
    return target.cpu()


@triton.jit
def scale(source, target, count, factor, BLOCK: tl.constexpr = 8):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count) * factor, at < count)


def scaled(x, factor):
    y = torch.empty_like(x)
    scale[(triton.cdiv(x.numel(), 8),)](x, y, x.numel(), factor)
    return y
