"""The set-up over the stand-in for CANN. It takes `without`, and the variables of install.py."""

from tests.support.set_ups import SetUp
from tests.vendors.ascend import install
from tests.vendors.ascend.controls import assert_nothing_leaks

ASCEND = SetUp("ascend", install.variables, assert_nothing_leaks, DIPU_DEVICE_COUNT=None)
FIXED_SEGMENTS = ASCEND.but(
    "ascend without pages", PYTORCH_NPU_ALLOC_CONF="expandable_segments:False"
)
# By who converts between tiled formats there.
CONVERTERS = {
    "aclnnNpuFormatCast": ASCEND,
    "aclopCompileAndExecute": ASCEND.but(
        "ascend without aclnn's cast", without=["aclnnNpuFormatCast*"]
    ),
    "the CPU": ASCEND.but(
        "ascend without casts", without=["aclnnNpuFormatCast*", "libacl_op_compiler.so"]
    ),
}
