"""Times tiny ops on ordinary tensors with the format hook and without it, in one process.

The hook is taken out of the dispatcher and put back between rounds. A control, which leaves it in
on both sides, shows the noise. Each figure is the median of the ratios within rounds.
"""

import argparse
import statistics
import timeit

import torch

from torch_dipu import _C

STATEMENTS = {
    "add": "a + b",
    "linear": "torch.nn.functional.linear(a, b)",
    "copy_": "a.copy_(b)",
    "clone": "a.clone()",
    "t": "a.t()",
    "slice": "a[1:]",
    "detach": "a.detach()",
    "set_": "c.set_(storage, 0, (4, 4), (4, 1))",
}


def seconds(timer: timeit.Timer, is_hooked: bool, calls: int = 500) -> float:
    _C.set_tiling_hook(is_hooked)
    return min(timer.repeat(3, calls)) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=101)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")

    a, b, c = (torch.randn(4, 4).cuda() for _ in range(3))
    names = {"torch": torch, "a": a, "b": b, "c": c, "storage": b.untyped_storage()}
    print(f"{'Op':8}{'Without':>10}{'With / without':>16}{'Control':>9}")
    for name, statement in STATEMENTS.items():
        timer = timeit.Timer(statement, globals=names)
        times = [[seconds(timer, hook) for hook in (False, True, True)] for _ in range(rounds)]
        base = statistics.median(without for without, _, _ in times)
        ratio = statistics.median(hooked / without for without, hooked, _ in times)
        control = statistics.median(again / hooked for _, hooked, again in times)
        print(f"{name:8}{base * 1e6:7.2f} us{ratio:16.3f}{control:9.3f}")


if __name__ == "__main__":
    main()
