"""The set-ups in which the `core_` and `memory_` programs must pass."""

import itertools
from typing import NamedTuple

from tests.support.processes import PROGRAMS, run_program
from tests.vendors.ascend.install import variables as over_cann

HARDWARE = {
    "host": {"DIPU_VENDOR": "host"},
    "sim": {"DIPU_VENDOR": "sim"},
    "sim_no_p2p": {"DIPU_VENDOR": "sim", "DIPU_SIM_P2P": "none"},
    "sim_five_functions": {"DIPU_VENDOR": "sim", "DIPU_SIM_GROUPS": "none"},
}
# Settings of the stand-in for CANN, which is built when the first of these runs.
ASCEND_SERVERS = {
    "ascend": {},
    "ascend_old_no_p2p": {"STAND_IN_OLD_DRIVER": 1, "STAND_IN_PEERS": 0},
}
ALGORITHMS = ["TORCH", "BF", "BS", "RAW"]


class Run(NamedTuple):
    program: str
    hardware: str
    algorithm: str = "TORCH"

    def __str__(self):
        return "-".join(self)

    def check(self, is_quick=False, **variables):
        """A quick run takes the steps of `dipu run` by hand, in a fork that has the compiler."""
        is_default = (self.hardware, self.algorithm) == ("host", "TORCH")
        start = {"imports_dynamo": True} if is_quick else {"fresh": is_default}
        run_program(
            PROGRAMS / f"{self.program}.py",
            DIPU_DEVICE_MEMCACHING_ALGORITHM=self.algorithm,
            DIPU_HOST_MEMCACHING_ALGORITHM=self.algorithm,
            **HARDWARE.get(self.hardware) or over_cann(**ASCEND_SERVERS[self.hardware]),
            **start,
            **variables,
        )


NAMES = sorted(path.stem for kind in ("core", "memory") for path in PROGRAMS.glob(f"{kind}_*.py"))
NUMBERS = sorted(path.stem for path in PROGRAMS.glob("numbers_*.py"))


def _runs(names, hardware, algorithms):
    return [
        run
        for run in itertools.starmap(Run, itertools.product(names, hardware, algorithms))
        if (run.program, run.algorithm) != ("memory_stats_peak", "RAW")  # It asserts caching.
    ]


EVERY_RUN = _runs(NAMES, HARDWARE, ALGORITHMS)
ASCEND_RUNS = _runs(NAMES, ASCEND_SERVERS, ["TORCH"]) + _runs(
    [name for name in NAMES if name.startswith("memory_") or name == "core_convnet"],
    ["ascend"],
    ALGORITHMS[1:],
)
