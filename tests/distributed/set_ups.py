"""The ranks on which this folder's tests run."""

from tests.support.set_ups import HOST, MINIMAL, REDIRECTED, SEPARATE, SIM, exhaustive, slow
from tests.vendors.ascend.set_ups import ASCEND
from tests.vendors.sim.set_ups import ADDRESSABLE

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
FOUR_DEVICES = {
    "host": HOST.but("host", DIPU_DEVICE_COUNT=4),
    "sim": SIM.but("sim", DIPU_DEVICE_COUNT=4),
    "ascend": ASCEND.but("ascend", STAND_IN_DEVICES=4),
}
WITHOUT_HCCL = ASCEND.but("ascend without HCCL", STAND_IN_DEVICES=4, without=["libhccl.so"])


def ranks(count, set_up, **more):
    """`set_up` may be the name of one of FOUR_DEVICES."""
    set_up = FOUR_DEVICES.get(set_up, set_up)
    return set_up.but(f"{count} ranks on {set_up.name}", ranks=count, **LOOPBACK, **more)


def _blocking(vendor):
    return ranks(2, FOUR_DEVICES[vendor].but(DICL_BLOCKING_WAIT=1))


ON_SIM = ranks(3, "sim", imports_dynamo=True)
ON_ASCEND = ranks(3, "ascend", imports_dynamo=True)
ON_HOST = ranks(3, "host")
PAIR_ON_HOST = ranks(2, "host", imports_dynamo=True)
BLOCKING_ON_SIM, BLOCKING_ON_ASCEND = _blocking("sim"), _blocking("ascend")
IN_OTHER_MODES = [
    ranks(3, mode.but(f"sim, {mode.name}", DIPU_VENDOR="sim", DIPU_DEVICE_COUNT=4))
    for mode in (REDIRECTED, SEPARATE)
]
ON_SMALL_VENDORS = [ranks(2, each, DIPU_DEVICE_COUNT=4) for each in (MINIMAL, ADDRESSABLE)]
# Where both the values and the order of calls are checked.
FOR_CALLS = [
    ON_SIM,
    slow(ON_ASCEND),
    *map(exhaustive, [ON_HOST, ranks(3, WITHOUT_HCCL), *ON_SMALL_VENDORS]),
]
