"""Times tiny ops and three models' steps on `ascend`, beside Huawei's torch_npu.

On an Ascend server it uses the chip, CANN and the installed torch_npu. Anywhere else both run over
the tests' stand-in for CANN, whose ops do nothing. That leaves the host's time in dipu or torch_npu
and in PyTorch, without CANN's own. Each side is a process, and they take turns. Each figure is the
least of the rounds. Run it from the checkout's root, as `python -m benchmarks.ascend_launch`.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.against_cpu import positive
from benchmarks.ascend_workloads import MODELS, TINY_OPS, WORKLOADS

WARM_UP_ROUNDS = 2
# The environment of each side, by the package that it imports.
Sides = dict[str, dict[str, str]]
Ask = Callable[..., Any]


def has_chip() -> bool:
    root = Path(os.environ.get("DIPU_ASCEND_SYSTEM_ROOT") or "/")
    return any(root.glob("dev/davinci[0-9]*"))


def sides_on_chip() -> Sides:
    print("On the chip: each time includes CANN's and the device's.")
    sides = {"torch_dipu": {"DIPU_VENDOR": "ascend"}}
    if importlib.util.find_spec("torch_npu") is None:
        print(
            "torch_npu is not installed, so only dipu is timed. To compare the two, run "
            "`pip install torch-npu==X`, where X is the version of your PyTorch."
        )
        return sides
    return sides | {"torch_npu": {}}


def sides_on_stand_in() -> Sides:
    print("There is no Ascend chip, so the ops do nothing, and CANN's own time is left out.")
    # These are not annotated, and so hidden from mypy.
    ours, theirs = (
        importlib.import_module(f"tests.vendors.ascend.{name}")
        for name in ("install", "with_torch_npu")
    )
    idle = {"STAND_IN_IDLE": "1", "STAND_IN_DELAY_US": "0", "STAND_IN_MEMORY_MIB": "32768"}
    try:
        return {"torch_dipu": ours.variables(**idle), "torch_npu": theirs.variables(**idle)}
    except (RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"torch_npu cannot run here. {error}")


@contextmanager
def worker(package: str, variables: dict[str, str]) -> Iterator[Ask]:
    """Gives a way to call the methods of a `Side`. Both libraries print, so pipes would not do."""
    near, far = multiprocessing.Pipe()
    # With `-m`, the checkout's sources would hide the dipu that is installed.
    program = Path(__file__).with_name("ascend_workloads.py")
    command = [sys.executable, str(program), package, str(far.fileno())]
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"} | variables

    def ask(*request: object) -> Any:
        try:
            near.send(request)
            return near.recv()
        except (EOFError, ConnectionError):
            sys.exit(f"{package} failed. Its error is above.")

    with subprocess.Popen(command, env=environment, pass_fds=[far.fileno()]), near:
        far.close()
        try:
            yield ask
        finally:
            with suppress(ConnectionError):
                near.send(())


def least_times(sides: list[Ask], name: str, rounds: int) -> list[float]:
    for ask in sides:
        ask("load", name)
    turns = [[ask("seconds") for ask in sides] for _ in range(WARM_UP_ROUNDS + rounds)]
    return [min(times) for times in zip(*turns[WARM_UP_ROUNDS:], strict=True)]


def show(name: str, times: list[float], launches: list[Counter[str]]) -> None:
    unit, scale = ("ms", 1e3) if name in MODELS else ("us", 1e6)
    cells = [f"{each * scale:9.2f} {unit}" for each in times]
    cells += [f"{times[0] / each:8.2f}" for each in times[1:]]
    cells += [f"{each.total():12}" for each in launches]
    print(f"{name:20}{''.join(cells)}", flush=True)


def show_differences(ours: Counter[str], theirs: Counter[str]) -> None:
    for side, more in (("dipu", ours - theirs), ("torch_npu", theirs - ours)):
        if more:
            print(f"  more by {side}:", ", ".join(f"{op} {n}" for op, n in more.most_common()))


def main() -> None:
    groups = {"tiny": list(TINY_OPS), "models": list(MODELS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=15)
    parser.add_argument(
        "--only", nargs="+", choices=[*groups, *WORKLOADS], metavar="NAME", help="or: tiny, models"
    )
    parser.add_argument("--calls", action="store_true", help="name the aclnn ops that differ")
    options = parser.parse_args()
    names = [name for each in options.only or groups for name in groups.get(each, [each])]
    if MODELS.keys() & names and importlib.util.find_spec("transformers") is None:
        parser.error("the models need transformers. Install it, or pass `--only tiny`")

    is_on_chip = has_chip()
    variables = sides_on_chip() if is_on_chip else sides_on_stand_in()
    ratios = []
    with ExitStack() as stack:
        sides = [stack.enter_context(worker(*each)) for each in variables.items()]
        peer = f"{'torch_npu':>12}{'Ratio':>8}" if len(sides) > 1 else ""
        calls = "" if is_on_chip else f"{'Our calls':>12}{'Theirs':>12}"
        print(f"{'':20}{'dipu':>12}{peer}{calls}", flush=True)
        for name in names:
            times = least_times(sides, name, options.rounds)
            launches = [] if is_on_chip else [ask("launches") for ask in sides]
            show(name, times, launches)
            if options.calls and launches:
                show_differences(*launches)
            if name in TINY_OPS:
                ratios += [times[0] / each for each in times[1:]]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"Tiny ops cost {mean:.2f} of torch_npu's time, in geometric mean.")


if __name__ == "__main__":
    main()
