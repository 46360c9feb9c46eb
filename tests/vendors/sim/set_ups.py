from tests.support.set_ups import SIM, on_vendor
from tests.vendors.sim.controls import LIBRARY

# Devices 0 and 1 are peers, and 2 has none.
THREE_DEVICES = SIM.but("sim", DIPU_DEVICE_COUNT=3, DIPU_SIM_P2P="0-1")
# It has memory that the CPU uses in place, behind the streams of `sim`.
ADDRESSABLE = on_vendor("addressable", ADDRESSABLE_VENDORS=LIBRARY.parent)
