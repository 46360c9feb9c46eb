"""Attention written out in float64 on the CPU, a sequence at a time."""

import itertools
import math

import torch

TOLERANCES = {torch.float32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 5e-2, torch.float64: 1e-11}


def one_sequence(
    q,
    k,
    v,
    scale=None,
    window=(-1, -1),
    softcap=0.0,
    slopes=None,
    bias=None,
    from_start=False,
    chunk=0,
    kept=None,
):
    """Takes [tokens, heads, width]. Gives the output and the logsumexp [heads, tokens]."""
    k, v = (each.repeat_interleave(q.size(1) // each.size(1), 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (q.size(2) ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    place = torch.arange(len(q))[:, None] + (0 if from_start else len(k) - len(q))
    ahead = torch.arange(len(k)) - place
    if slopes is not None:
        scores = scores - slopes.cpu().double()[:, None, None] * ahead.abs()
    if bias is not None:
        scores = scores + bias
    left, right = (math.inf if each < 0 else each for each in window)
    seen = (ahead >= -left) & (ahead <= right)
    if chunk:
        seen &= (place + ahead) // chunk == place // chunk
    powers = scores.exp() * seen
    totals = powers.sum(2, keepdim=True)
    weights = powers / totals.clamp(min=1e-300) * (1 if kept is None else kept)
    logsumexp = totals.detach().log().squeeze(2)
    return torch.einsum("hqk,khd->qhd", weights, v), logsumexp.nan_to_num(neginf=math.inf)


def packed(q, k, v, query_lengths, key_lengths, slopes=None, **options):
    if slopes is None or slopes.dim() == 1:
        slopes = [slopes] * len(query_lengths)
    parts = zip(q.split(query_lengths), k.split(key_lengths), v.split(key_lengths), strict=True)
    results = [one_sequence(*part, slopes=slopes[i], **options) for i, part in enumerate(parts)]
    return torch.cat([each[0] for each in results]), torch.cat([each[1] for each in results], 1)


def batched(q, k, v, **options):
    batch, queries = q.shape[:2]
    flat = (each.flatten(0, 1) for each in (q, k, v))
    output, logsumexp = packed(*flat, [queries] * batch, [k.size(1)] * batch, **options)
    return output.unflatten(0, (batch, queries)), logsumexp.unflatten(1, (batch, -1)).transpose(
        0, 1
    )


def draw(*shapes, dtype=torch.float32, device="cuda"):
    generator = torch.Generator().manual_seed(sum(map(sum, shapes)))
    return [torch.randn(shape, generator=generator).to(dtype).to(device) for shape in shapes]


def ends_of(lengths):
    return list(itertools.accumulate(lengths))


def bounds_of(lengths, device="cuda"):
    return torch.tensor([0, *ends_of(lengths)], dtype=torch.int32, device=device)


def exact(tensor):
    return tensor.detach().cpu().double()


def assert_near(got, wanted, dtype=None):
    tolerance = TOLERANCES[dtype or got.dtype]
    torch.testing.assert_close(exact(got), wanted.detach(), rtol=tolerance, atol=tolerance)


def assert_agrees(function, reference, inputs):
    """Compares the results, and the gradients of those that have one."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    exact_inputs = [exact(each).requires_grad_() for each in inputs]
    results = function(*inputs), reference(*exact_inputs)
    got, wanted = ([each] if isinstance(each, torch.Tensor) else each for each in results)
    dtype = max((each.dtype for each in inputs), key=TOLERANCES.get)
    pairs = list(zip(got, wanted[: len(got)], strict=True))
    for mine, right in pairs:
        assert_near(mine, right, dtype)
    outputs, exact_outputs = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    weights = [draw(each.shape, dtype=each.dtype, device=each.device)[0] for each in outputs]
    gradients = torch.autograd.grad(outputs, inputs, weights)
    right = torch.autograd.grad(exact_outputs, exact_inputs, [exact(each) for each in weights])
    for mine, each in zip(gradients, right, strict=True):
        assert_near(mine, each, dtype)


def paged(sequences, block_size, spare_blocks=2):
    """A cache that has the sequences in scattered blocks and NaN elsewhere, and its table."""
    counts = [-(-len(each) // block_size) for each in sequences]
    free = torch.randperm(sum(counts) + spare_blocks, generator=torch.Generator().manual_seed(0))
    model = sequences[0]
    cache = torch.full((len(free), block_size, *model.shape[1:]), math.nan, dtype=model.dtype)
    table = torch.full((len(sequences), max(counts) + 1), -1, dtype=torch.int32)
    for row, (sequence, end) in enumerate(zip(sequences, ends_of(counts), strict=True)):
        table[row, : counts[row]] = free[end - counts[row] : end]
        places = torch.arange(len(sequence))
        cache[table[row, places // block_size], places % block_size] = sequence.cpu()
    return cache.to(model.device), table.to(model.device)
