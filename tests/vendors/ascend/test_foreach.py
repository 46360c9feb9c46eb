import pytest

from tests.vendors.ascend.inner_tests import run_checks

INSTALLS = [
    ("Ascend910B1", [], "fused"),
    ("Ascend910_9391", [], "fused"),
    ("Ascend910B", [], "per tensor"),
    ("Ascend310B1", [], "per tensor"),
    ("Ascend310P3", [], "per tensor"),
    ("Ascend999", [], "per tensor"),
    ("Ascend910B1", ["aclnnForeach*V2"], "fused without V2"),
    ("Ascend910B1", ["aclnnForeach*GetWorkspaceSize"], "per tensor"),
    ("Ascend910B1", ["aclnnForeach*[!e]", "aclnnForeachZeroInplace"], "per tensor"),
]


def check_routes(stand_in, chip, without, route, **more):
    settings = {"STAND_IN_CHIP": chip, "STAND_IN_DELAY_US": 0, "DIPU_ON_FALLBACK": "SILENT"}
    run_checks(stand_in, "foreach", without=without, ROUTE=route, **settings, **more)


@pytest.mark.parametrize(("chip", "without", "route"), INSTALLS)
def test_each_op_takes_the_chips_route(stand_in, chip, without, route):
    check_routes(stand_in, chip, without, route)
