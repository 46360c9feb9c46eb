"""Times a decoding step of Qwen3-0.6B on `ascend`: eagerly, and as a CUDA graph of either kind.

Like ascend_launch.py, it uses the chip if there is one, and otherwise the stand-in for CANN, whose
ops do nothing. Run it from the checkout's root, as `python -m benchmarks.ascend_graphs`.
"""

import argparse
import importlib
from contextlib import ExitStack

from benchmarks.against_cpu import positive
from benchmarks.ascend_launch import WARM_UP_ROUNDS, has_chip, worker

# The workload of each side, and its DIPU_NATIVE_GRAPHS.
SIDES = {
    "Eager": ("Static decoding", "off"),
    "Replay, call by call": ("Static decoding, captured", "off"),
    "Replay, native graph": ("Static decoding, captured", "on"),
}


def variables() -> dict[str, str]:
    if has_chip():
        return {"DIPU_VENDOR": "ascend"}
    print("There is no Ascend chip, so the ops do nothing, and CANN's own time is left out.")
    stand_in = importlib.import_module("tests.vendors.ascend.install")  # Hidden from mypy.
    return dict(
        stand_in.variables(STAND_IN_IDLE="1", STAND_IN_DELAY_US="0", STAND_IN_MEMORY_MIB="8192")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=15)
    rounds, shared, sides = parser.parse_args().rounds, variables(), []
    with ExitStack() as stack:
        for workload, is_native in SIDES.values():
            environment = shared | {"DIPU_NATIVE_GRAPHS": is_native}
            sides.append(stack.enter_context(worker("torch_dipu", environment)))
            sides[-1]("load", workload)
        turns = [[ask("seconds") for ask in sides] for _ in range(WARM_UP_ROUNDS + rounds)]
    for name, times in zip(SIDES, zip(*turns[WARM_UP_ROUNDS:], strict=True), strict=True):
        print(f"{name:24}{min(times) * 1e3:9.3f} ms")


if __name__ == "__main__":
    main()
