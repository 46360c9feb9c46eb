"""Times warm composed ops on tiny tensors, over the launches of their parts.

The vendor has only the basic set. The parts are the very kernels that the op launches, on tensors
of the same layouts, each called from Python with its result already allocated. The last
column also grants them one `torch.empty_like`, since the composed op must allocate its result.
Times are the thread's CPU time.
Run it from the checkout's root, as `python -m benchmarks.composed`.
"""

import argparse
import functools
import importlib
import os
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch

STATEMENTS = {
    "add": "a + b",
    "add_": "a.add_(b)",
    "mul by a number": "a * 2.5",
    "cast": "a.half()",
    "leaky_relu": "F.leaky_relu(a)",
    "gelu": "F.gelu(a)",
    "floor_divide": "a // b",
    "sum": "a.sum()",
    "softmax": "a.softmax(1)",
    "layer_norm": "F.layer_norm(a, (4,), row, row)",
    "linear": "F.linear(a, b, row)",
    "conv2d": "F.conv2d(image, weight)",
    "max_pool2d": "F.max_pool2d(image, 2)",
    "embedding": "F.embedding(indices, a)",
    "cat": "torch.cat((a, b))",
    "roll": "a.roll(1, 0)",
    "topk": "a.topk(2)",
    "cross_entropy": "F.cross_entropy(a, indices)",
    "dropout": "F.dropout(a)",
}
CALLS = 100


def direct_call(launch: dict[str, Any]) -> Callable[[], object]:
    """The launch again, on zeros, which are valid indices too."""
    op = getattr(torch.ops.dipu, launch["op"].removeprefix("dipu::")).default
    tensors = {}
    for each in launch["operands"]:
        options = {"dtype": each["dtype"], "device": each["device"]}
        span = 1 + sum(
            (n - 1) * step for n, step in zip(each["sizes"], each["strides"], strict=True)
        )
        zeros = torch.zeros(span, **options)
        tensors[each["argument"]] = zeros.as_strided(each["sizes"], each["strides"])
    words = {"True": True, "False": False, "None": None}
    arguments = [
        tensors[place] if place in tensors else words[text] if text in words else int(text)
        for place, text in enumerate(launch["scalars"])
    ]
    return functools.partial(op._op, *arguments)


def seconds(timer: timeit.Timer) -> float:
    return min(timer.repeat(3, CALLS)) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")

    # Unannotated, so hidden from mypy.
    library = importlib.import_module("tests.composed.basic_vendor").basic_vendor_library()
    os.environ.update(DIPU_VENDOR=library, DIPU_ON_FALLBACK="ERROR")
    from torch_dipu import _C

    shapes = {"a": (4, 4), "b": (4, 4), "row": (4,), "image": (1, 2, 4, 4), "weight": (2, 2, 3, 3)}
    names: dict[str, Any] = {name: torch.ones(shape).cuda() for name, shape in shapes.items()}
    names |= {"indices": torch.arange(4).cuda(), "torch": torch, "F": torch.nn.functional}

    print(f"{'Op':18}{'Parts':>6}{'Composed':>11}{'Its parts':>11}{'Ratio':>7}{'With result':>13}")
    for name, statement in STATEMENTS.items():
        whole = timeit.Timer(statement, timer=time.thread_time, globals=names)
        launches = _C.launches_of(functools.partial(whole.timeit, 1))
        calls = {f"part{place}": direct_call(each) for place, each in enumerate(launches)}
        parts = timeit.Timer("(); ".join([*calls, ""]), timer=time.thread_time, globals=calls)
        result = timeit.Timer("torch.empty_like(a)", timer=time.thread_time, globals=names)
        times = [(seconds(whole), seconds(parts), seconds(result)) for _ in range(rounds)]
        composed, direct, new = (statistics.median(x) * 1e6 for x in zip(*times, strict=True))
        with_result = direct if name.endswith("_") else direct + new
        print(
            f"{name:18}{len(launches):6}{composed:8.2f} us{direct:8.2f} us"
            f"{composed / direct:7.2f}{composed / with_result:13.2f}"
        )


if __name__ == "__main__":
    main()
