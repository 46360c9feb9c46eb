"""What an interpreted Triton kernel costs beside PyTorch's op, as a softmax of rows."""

import functools
import time
from typing import Any

import torch
import triton
import triton.language as tl

import torch_dipu  # noqa: F401

ROWS = 256
ROUNDS = 5


@triton.jit  # type: ignore[untyped-decorator]
def softmax(target: Any, source: Any, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(source + at)
    powers = tl.exp(x - tl.max(x, 0))
    tl.store(target + at, powers / tl.sum(powers, 0))


def seconds_of(work: Any) -> float:
    start = time.process_time()
    work()
    torch.cuda.synchronize()
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    for width in (128, 4096):
        x = torch.randn(ROWS, width, device="cuda")
        y = torch.empty_like(x)
        pair = [
            functools.partial(softmax[(ROWS,)], y, x, width),
            functools.partial(torch.softmax, x, 1),
        ]
        rounds = [[seconds_of(work) for work in pair] for _ in range(ROUNDS)]
        ours, peer = map(min, zip(*rounds, strict=True))
        torch.testing.assert_close(y, x.softmax(1))
        print(
            f"Rows of {width}: {1e3 * ours / ROWS:.2f} ms a program, {ours / peer:.0f} times the op"
        )


if __name__ == "__main__":
    main()
