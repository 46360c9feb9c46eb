"""Times the supplied flash-attn against scaled_dot_product_attention on the same inputs.

Packed sequences are compared with their padded batch, which is given ready made. A causal batch
needs no mask for its padding, and gets none. The two sides take turns, and each time is the median.
Run it from the checkout's root, as `python -m benchmarks.flash_attention`.
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

import torch_dipu  # noqa: F401

Attend = Callable[..., Tensor]
Side = tuple[Attend, list[Tensor]]

HEADS, WIDTH = 8, 64
DENSE = [(8, 128), (2, 512), (1, 2048)]
# How many sequences, and the range of their lengths.
PACKED = [(8, 64, 512), (64, 16, 128), (256, 4, 32), (1024, 1, 16)]


def inputs(*shape: int, dtype: torch.dtype) -> list[Tensor]:
    return [torch.randn(*shape, HEADS, WIDTH, device="cuda", dtype=dtype) for _ in range(3)]


def plain(causal: bool, mask: Tensor | None = None) -> Attend:
    def attend(*qkv: Tensor) -> Tensor:
        q, k, v = (each.transpose(1, 2) for each in qkv)
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).transpose(1, 2)

    return attend


def cases(causal: bool, dtype: torch.dtype) -> Iterator[tuple[str, Side, Side]]:
    from flash_attn import flash_attn_func, flash_attn_varlen_func

    for batch, length in DENSE:
        qkv = inputs(batch, length, dtype=dtype)
        ours = (lambda q, k, v: flash_attn_func(q, k, v, causal=causal)), qkv
        yield f"{batch} x {length}", ours, (plain(causal), qkv)
    for count, shortest, longest in PACKED:
        draws = random.Random(0)
        lengths = [draws.randint(shortest, longest) for _ in range(count)]
        most = max(lengths)
        bounds = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
        is_token = (torch.arange(most) < torch.tensor(lengths)[:, None]).cuda()
        qkv = inputs(count, most, dtype=dtype)

        def packed(q: Tensor, k: Tensor, v: Tensor, ends: Tensor = bounds, n: int = most) -> Tensor:
            return flash_attn_varlen_func(q, k, v, ends, ends, n, n, causal=causal)

        padded = plain(causal, None if causal else is_token[:, None, None]), qkv
        yield (
            f"{count} packed, {shortest} to {longest}",
            (packed, [x[is_token] for x in qkv]),
            padded,
        )


def seconds(side: Side, trains: bool, clock: Callable[[], float]) -> float:
    attend, given = side
    qkv = [each.detach().requires_grad_(trains) for each in given]
    torch.cuda.synchronize()
    start = clock()
    output = attend(*qkv)
    if trains:
        torch.autograd.grad(output, qkv, given[0])
    torch.cuda.synchronize()
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float16", choices=["float16", "bfloat16", "float32"])
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.manual_seed(0)
    print(f"{'Sequences':26}{'Causal':8}{'Pass':10}{'flash-attn':>12}{'SDPA':>12}{'Ratio':>7}")
    for causal in (True, False):
        for name, *sides in cases(causal, getattr(torch, options.dtype)):
            for trains in (False, True):
                turns = range(options.repeats + 1)
                times = [[seconds(side, trains, clock) for side in sides] for _ in turns]
                ours, peer = (1e3 * statistics.median(x) for x in zip(*times[1:], strict=True))
                print(
                    f"{name:26}{'yes' if causal else 'no':8}{'both' if trains else 'forward':10}"
                    f"{ours:9.2f} ms{peer:9.2f} ms{ours / peer:7.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
