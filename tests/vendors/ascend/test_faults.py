"""What CANN would let pass in silence: faults, bad indices, overflows and sums in any order."""

import pytest
import torch
import torch.nn.functional as F
from torch import cuda

from tests.support.set_ups import slow, under
from tests.vendors.ascend.controls import calls, counted_calls, held, queue_fault
from tests.vendors.ascend.set_ups import ASCEND

WAITS = {
    "device": lambda x, event: cuda.synchronize(),
    "stream": lambda x, event: cuda.current_stream().synchronize(),
    "event": lambda x, event: event.synchronize(),
    "copy": lambda x, event: x.cpu(),
}
# Each uses a 4 x 4 tensor, with the first index that is below its range and the first above it.
INDEXERS = {
    "embedding": (lambda x, i: F.embedding(i, x), -1, "embedding"),
    "embedding, int32": (lambda x, i: F.embedding(i.int(), x), -1, "embedding"),
    "cross_entropy": (lambda x, i: F.cross_entropy(x[:2], i), -1, "ignore_index"),
    "gather": (lambda x, i: x[0].gather(0, i), -1, "gather"),
    "scatter": (lambda x, i: x[0].scatter(0, i, x[1]), -1, "scatter"),
    "scatter_, a number": (lambda x, i: x[0].scatter_(0, i, 2), -1, "scatter"),
    "scatter_add": (lambda x, i: x[0].scatter_add(0, i, x[1]), -1, "scatter"),
    "index_select": (lambda x, i: x.index_select(1, i), -1, "index_select"),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), -1, "their like"),
    "index_copy": (lambda x, i: x.index_copy(1, i, x[:, :2]), -1, "their like"),
    "index_fill": (lambda x, i: x.index_fill(1, i, 2), -5, "their like"),
    "classes of pixels": (
        lambda x, i: F.nll_loss(x[None, :, None, :2], i[None, None]),
        -1,
        "class",
    ),
    "ctc_loss": (lambda x, i: torch._ctc_loss(x[:, None], i[None], [4], [2]), -1, "ctc_loss"),
    "with gaps": (lambda x, i: F.embedding(i.repeat_interleave(2)[::2], x), -1, "embedding"),
    "too many to copy": (lambda x, i: x[0].gather(0, i.repeat(20_000)), -1, "gather"),
    "columns": (lambda x, i: x[:, i], -5, "indices"),
    "index": (lambda x, i: x[i * 0, i], -5, "indices"),
    "index_put": (lambda x, i: x.index_put_((i,), x[0].clone()), -5, "indices"),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_kernels_fault_fails_every_later_wait_in_canns_words(wait):
    def program():
        weights, side, main = torch.ones(2).cuda(), cuda.Stream(), cuda.current_stream()
        with held(side):
            queue_fault(side)
            main.wait_stream(side)
            weights.sub_(1)
            stepped = main.record_event()
        for _ in range(2):
            with pytest.raises(
                RuntimeError, match=r"device is lost.*507035.*a planned vector core"
            ):
                WAITS[wait](weights, stepped)
        assert torch.ones(1, device="cuda:1").item() == 1

    ASCEND.call(program, finalizes=wait == "device")


@pytest.mark.parametrize("is_above", [slow(False), True], ids=["below", "above"])
@pytest.mark.parametrize("name", INDEXERS)
def test_an_index_out_of_range_fails_every_later_wait(name, is_above):
    def program():
        use, below, words = INDEXERS[name]
        x = torch.ones(4, 4).cuda()
        use(x, torch.tensor([below + 1, 3]).cuda())
        cuda.synchronize()
        indices = torch.tensor([0, 4 if is_above else below]).cuda()
        before = calls()
        use(x, indices)
        assert not [each for each in calls() - before if "Synchronize" in each or "Query" in each]
        for wait in WAITS.values():
            with pytest.raises(RuntimeError, match=f"device-side assert triggered.*{words}"):
                wait(x, cuda.current_stream().record_event())

    ASCEND.call(program, DIPU_ON_FALLBACK="ERROR")


@pytest.mark.parametrize("place", [0, 5, 11])
def test_no_index_is_overlooked_when_the_log_fills_up(place):
    """It has room for five of these. The device checks the others."""

    def program():
        x, good = torch.ones(4).cuda(), torch.zeros(25_000, dtype=torch.long).cuda()
        bad = good.index_fill(0, torch.tensor([24_999]).cuda(), 4)
        stream = cuda.current_stream()
        with held(stream):
            for _ in range(7):
                x.gather(0, good)
        cuda.synchronize()
        with held(stream):
            for turn in range(12):
                x.gather(0, bad if turn == place else good)
            bad.zero_()
        with pytest.raises(RuntimeError, match="device-side assert triggered"):
            cuda.synchronize()

    ASCEND.call(program)


@under(ASCEND.but(DIPU_ASCEND_CHECK_INDICES="false"))
def test_the_check_of_indices_can_be_switched_off():
    x, index = torch.arange(3.0).cuda(), torch.tensor([2]).cuda()
    with counted_calls() as made:
        chosen = x[index]
    assert made["aclnnIndex"] == 1 and not made["aclnnClamp"] and not made["aclrtMemcpyAsync"]
    assert chosen.item() == 2


@under(ASCEND.but(STAND_IN_UNORDERED=1, imports_dynamo=True))
def test_deterministic_mode_reaches_cann_on_every_device():
    torch.manual_seed(0)
    rows, indices = torch.randn(64, 32), torch.zeros(64, dtype=torch.long)
    backward = torch.ops.aten.embedding_dense_backward
    for is_on, device in [(False, 0), (True, 0), (True, 1), (False, 1), (True, 0), (False, 0)]:
        torch.use_deterministic_algorithms(is_on)
        sums = [backward(rows.to(device), indices.to(device), 1, -1, False) for _ in range(2)]
        assert torch.equal(sums[0].cpu(), sums[1].cpu()) == is_on


@pytest.mark.parametrize("chip", ["Ascend910A", slow("Ascend310P3")])
def test_grad_scaler_is_refused_before_a_step_where_overflows_saturate(chip):
    def program():
        weight = torch.ones(2, device="cuda", requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler()
        scaler.scale((weight.half() * 2).float().sum()).backward()
        with pytest.raises(RuntimeError, match=f"GradScaler cannot work on {chip}.*enabled=False"):
            scaler.step(optimizer)
        assert weight.tolist() == [1, 1]

    ASCEND.but(imports_dynamo=True).call(program, STAND_IN_CHIP=chip)
