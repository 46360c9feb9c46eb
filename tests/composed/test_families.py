"""A few model families stay on the device. tests/long/test_families.py has them all."""

import pytest
import torch

from tests.composed.family_checks import check_family, crossings_that_cuda_lacks
from tests.composed.support import ASCEND, BASIC
from tests.support.set_ups import under

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("set_up", "name", "autocast"),
    [
        (BASIC, "gan", torch.float16),
        (BASIC, "mixtral", torch.bfloat16),
        (BASIC, "dlrm", None),
        (ASCEND, "deep_speech", None),
    ],
    ids=str,
)
def test_family_stays_on_the_device(name, autocast):
    check_family(name, autocast)


@under(BASIC)
def test_only_copies_that_cuda_lacks_are_noticed():
    library = torch.library.Library("families", "DEF")
    library.define("detour(Tensor x) -> Tensor")
    library.impl("detour", lambda x: x.to("cpu", non_blocking=True), "CompositeExplicitAutograd")
    x = torch.ones(2, device="cuda")
    assert crossings_that_cuda_lacks(lambda: x.cpu().cuda().sum().item()) == []
    (callers,) = crossings_that_cuda_lacks(lambda: torch.ops.families.detour(x))
    assert "families::detour" in callers
