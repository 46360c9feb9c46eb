"""A vendor's own conversions and kernels, on tests/support/vendors/tiled.c."""

import pytest
import torch
from torch.nn.functional import linear
from torch.testing import assert_close

import torch_dipu
from tests.support.set_ups import on_vendor, under
from tests.tiled.support import DEVICE, cast, format_of, sample
from torch_dipu import _C
from torch_dipu._conform.tiles import TILES
from torch_dipu.dipu.utils import get_native_storage

pytestmark = under(on_vendor("tiled"))


@pytest.mark.parametrize(("shape", "on_host"), [((17, 35), 0), ((2, 17, 35), 2)])
def test_the_host_converts_only_what_the_vendor_declines(shape, on_host):
    with torch_dipu.record_fallbacks() as report:
        values, tiled = sample(shape=shape)
        assert torch.equal(tiled.cpu(), values)
    assert torch.equal(get_native_storage(tiled).cpu(), TILES["FRACTAL_NZ"](values))
    assert report.total.calls == on_host and set(report) <= {"aten::copy_"}


def test_vendors_words_reach_the_program():
    with pytest.raises(RuntimeError, match="13 rows are unlucky"):
        sample(shape=(13, 2))
    with pytest.raises(RuntimeError, match=r"NC1HWC0: .* lacks that format: it tiles only float32"):
        sample("NC1HWC0")
    assert format_of(sample()[1].half()) == "ND"


def test_kernel_gets_the_tiles_where_no_gradient_is_needed():
    values, tiled = sample(shape=(17, 35))
    weight, inputs = torch.nn.Parameter(tiled), torch.randn(3, 35)
    given, results = inputs.to(DEVICE), []
    with torch.no_grad():
        launches = _C.launches_of(lambda: results.append(linear(given, weight)))
        results.append(linear(given[None], weight)[0])  # The kernel declines this.
    assert [(each["kind"], each["op"]) for each in launches] == [("kernel", "aten::linear")]
    results.append(linear(given, weight))
    results[-1].sum().backward()
    for result in results:
        assert_close(result.detach().cpu(), inputs @ values.t(), atol=1e-4, rtol=1e-4)
    assert_close(weight.grad.cpu(), inputs.sum(0).expand(17, 35))


def test_autocast_is_not_skipped_for_a_kernel():
    tiled = sample(shape=(17, 35))[1]
    with torch.autocast(DEVICE, torch.bfloat16):
        assert linear(torch.ones(3, 35, device=DEVICE), tiled).dtype == torch.bfloat16


def test_a_kernels_write_counts_as_a_version():
    tiled = sample(shape=(17, 35))[1]
    version = tiled._version
    assert [each["op"] for each in _C.launches_of(tiled.zero_)] == ["aten::zero_"]
    assert tiled._version == version + 1 and not tiled.cpu().any()
    with torch.inference_mode():
        frozen = cast(torch.ones(2, 2, device=DEVICE), "FRACTAL_NZ").zero_()
    with pytest.raises(RuntimeError, match="inference tensor"):
        frozen.zero_()
