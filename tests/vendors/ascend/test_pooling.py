"""Max pooling on chips that lack CANN's op with real indices."""

import pytest
import torch
import torch.nn.functional as F

from tests.kernels.support import by_kernel
from tests.support.set_ups import under
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = under(
    *(
        ASCEND.but(chip, STAND_IN_CHIP=chip, STAND_IN_DELAY_US=0)
        for chip in ("Ascend910A", "Ascend310P3")
    )
)

WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": (2, 3), "stride": (3, 1), "padding": (1, 0), "ceil_mode": True},
    {"kernel_size": 4, "stride": 3, "padding": 2, "ceil_mode": True},
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_values_indices_and_gradients_are_the_cpus(window, dtype):
    def pool(x):
        values, indices = F.max_pool2d(x.requires_grad_(), **window, return_indices=True)
        return values, indices, torch.autograd.grad(values, x, values.detach())[0]

    torch.manual_seed(0)
    images = torch.randint(-4, 0, (2, 3, 7, 6)).to(dtype)  # With many ties, and all below 0.
    for x in (images, images[0], images.to(memory_format=torch.channels_last), images.mT):
        moved = x.cuda()
        for got, expected in zip(by_kernel(lambda y=moved: pool(y)), pool(x.clone()), strict=True):
            assert torch.equal(got.cpu(), expected)
