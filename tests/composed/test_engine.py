"""What every composed op keeps, whatever its recipe."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torch_dipu
from tests.composed.support import BASIC, judged
from tests.support.set_ups import HOST, slow, under
from torch_dipu._cli.routes import routes_named

pytestmark = under(BASIC)


@contextlib.contextmanager
def on_the_device():
    with torch_dipu.record_fallbacks() as report:
        yield report
    assert not report, report


@pytest.fixture
def recipe_runs(monkeypatch):
    """The ops for which Python is asked, which a plan's replay never does."""
    from torch_dipu import _compose

    asked, ask = [], _compose.attempts_for
    monkeypatch.setattr(
        _compose, "attempts_for", lambda op, *rest: asked.append(op) or ask(op, *rest)
    )
    return asked


def pair(*shape, dtype=torch.float32):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)
    return values, values.cuda()


def test_a_warm_op_needs_no_python_and_takes_new_values(recipe_runs):
    with on_the_device():
        torch.softmax(pair(5, 23)[1], 1)
        assert "aten::_softmax" in recipe_runs
        recipe_runs.clear()
        x = torch.arange(115.0).view(5, 23).sin()
        result = torch.softmax(x.cuda(), 1)
    assert recipe_runs == []
    assert_close(result.cpu().double(), torch.softmax(x.double(), 1), rtol=1e-6, atol=0)


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}], ids=str)
def test_a_learning_rate_that_changes_needs_no_new_plan(options, recipe_runs):
    weights = [each.requires_grad_() for each in pair(7, 13)]
    optimizers = [torch.optim.AdamW([weights[0]]), torch.optim.AdamW([weights[1]], **options)]
    for step in range(12):
        if step == 4:
            recipe_runs.clear()
        for weight, optimizer in zip(weights, optimizers, strict=True):
            optimizer.param_groups[0]["lr"] = 1e-2 / (step + 3)
            weight.grad = weight.detach() * 0.25
            with on_the_device():
                optimizer.step()
    assert recipe_runs == []
    assert_close(weights[1].cpu(), weights[0])


def test_a_recipe_that_needs_a_numbers_value_gets_a_plan_for_each():
    x, on_device = pair(3, 11)
    with on_the_device():
        for order in (2.5, 2.75, 2.5, 2.75):
            assert_close(torch.linalg.vector_norm(on_device, order).cpu(), x.norm(order))


def test_a_number_that_overflows_raises_after_one_that_does_not():
    x = torch.empty(9, dtype=torch.float16, device="cuda")
    assert x.fill_(60000.5).cpu().eq(60000).all()
    with pytest.raises(RuntimeError, match="without overflow"):
        x.fill_(70000.5)


def test_a_plan_follows_its_views_to_other_offsets():
    rows, on_device = pair(6, 10)
    with on_the_device():
        for place in range(5):
            expected = F.leaky_relu(rows[place, 1::2] - rows[place + 1, ::2], 0.1)
            result = F.leaky_relu(on_device[place, 1::2] - on_device[place + 1, ::2], 0.1)
            assert_close(result.cpu(), expected)


def test_a_plan_for_one_tensor_given_twice_does_not_serve_two():
    (x, one), other = pair(4, 9), torch.ones(4, 9, device="cuda")
    assert_close(torch.hypot(one, one).cpu(), torch.hypot(x, x))
    assert_close(torch.hypot(one, other).cpu(), torch.hypot(x, torch.ones(4, 9)))


@pytest.mark.parametrize("kind", ["empty", "with gaps", "wider", "an input"])
def test_out_is_filled_and_returned(kind):
    x, on_device = pair(4, 6)
    for _ in ("by the recipe", "by its plan"):
        given, around = on_device.clone(), torch.full((4, 6, 2), 7.0, device="cuda")
        outs = {"empty": given.new_empty(0), "with gaps": around[..., 0], "an input": given}
        out = outs.get(kind, given.double())
        with on_the_device():
            assert torch.addcmul(given, given, given, value=0.3, out=out) is out
        assert_close(out.cpu().float(), torch.addcmul(x, x, x, value=0.3))
        assert around[..., 1].cpu().eq(7).all()


def test_results_have_cudas_strides_and_memory_of_their_own():
    x = pair(2, 3, 4, 5)[1].contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        assert F.hardswish(x).stride() == x.stride()
        for result in (x.sum((), keepdim=False), x[:1].sum(0), x.pow(1), x.roll(0, 1)):
            assert result.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


@pytest.mark.parametrize(
    ("wrong", "error", "words"),
    [
        (lambda x: x + x.t(), RuntimeError, "must match the size"),
        (lambda x: x[0].clone().add_(x), RuntimeError, "doesn't match the broadcast shape"),
        (lambda x: x.long().add_(x), RuntimeError, "can't be cast"),
        (lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]), RuntimeError, "single memory location"),
        (lambda x: x[:1].expand(2, 3).neg_(), RuntimeError, "single memory location"),
        (lambda x: x @ x.t().double(), RuntimeError, "same dtype"),
        (lambda x: x + torch.ones(2, 3), RuntimeError, "same device"),
        (lambda x: torch.neg(x, out=x.double()), RuntimeError, "dtype"),
        (lambda x: x.softmax(4), IndexError, "out of range"),
    ],
)
def test_wrong_calls_raise_pytorchs_errors_and_write_nothing(wrong, error, words):
    x, on_device = pair(2, 3)
    for _ in range(2):
        with pytest.raises(error, match=words):
            wrong(on_device)
    assert torch.equal(on_device.cpu(), x)


def test_a_bad_index_is_an_error_that_leaves_later_calls_on_the_device():
    x, on_device = pair(5, 17)
    for index in ([0, 5], [4, 1], [0, 5], [-6, 1], [4, 1]):
        if index == [4, 1]:
            with on_the_device():
                assert_close(on_device[torch.tensor(index).cuda()].cpu(), x[index])
        else:
            with pytest.raises((IndexError, RuntimeError), match=r"(?i)index"):
                on_device[torch.tensor(index).cuda()].cpu()


@under(BASIC.but(DIPU_FORCE_FALLBACK_OPS_LIST="exp"))
def test_an_op_falls_back_whole_if_a_part_would():
    x, on_device = pair(3, 8)
    with torch_dipu.record_fallbacks() as report:
        results = [torch.softmax(on_device, 1) for _ in range(2)]
    assert {op: cost.calls for op, cost in report.items()} == {"aten::_softmax": 2}
    assert_close(results[1].cpu(), torch.softmax(x, 1))


@under(BASIC.but(BASIC_IS_PICKY=1))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_basic_kernel_may_insist_on_contiguous_float32(dtype):
    x = pair(6, 5, dtype=dtype)[1]
    index = torch.tensor([[4, 0, 1]], device="cuda")
    with judged():
        (x.t() @ (x + x[0]).exp())[:, ::2].sort(0).values.cumsum(0).softmax(0).argmax(1)
        torch.where(x == x[0, 0].item() + 1e-4, x, 0.1)
        x[::2].scatter_(1, index, x.gather(1, index)).mul_(0.3)


@pytest.mark.fresh
def test_recipes_that_lead_in_a_circle_end_in_the_fallback():
    from torch_dipu._compose.book import recipe

    recipe(torch.ops.aten.special_airy_ai)(torch.special.bessel_j0)
    recipe(torch.ops.aten.special_bessel_j0)(torch.special.airy_ai)
    x, on_device = pair(6)
    with torch_dipu.record_fallbacks() as report:
        assert_close(torch.special.airy_ai(on_device).cpu(), torch.special.airy_ai(x))
    assert list(report) == ["aten::special_airy_ai"]


@pytest.mark.slow
def test_the_cache_of_plans_is_bounded(recipe_runs):
    def call(length):
        recipe_runs.clear()
        x[:length].zero_()
        return bool(recipe_runs)

    x = torch.empty(9000, dtype=torch.int8, device="cuda")
    assert all(map(call, range(1, 9000)))
    assert (call(8999), call(1)) == (False, True)


def test_a_random_op_draws_once_and_repeats_for_a_seed():
    generator = torch.Generator("cuda").manual_seed(5)
    draws = [torch.randn(50, device="cuda", generator=generator).cpu() for _ in range(3)]
    assert generator.get_offset() == 12 and not torch.equal(draws[1], draws[2])
    other = torch.Generator("cuda").manual_seed(5)
    assert torch.equal(torch.randn(50, device="cuda", generator=other).cpu(), draws[0])


def test_a_graph_replays_composed_ops_with_fresh_draws():
    x, static = pair(4, 12)
    graph = torch.cuda.CUDAGraph()
    with on_the_device():
        with torch.cuda.graph(graph):
            result, noise = F.mish(static).log_softmax(1), torch.rand_like(static)
        seen = []
        for scale in (1, 2):
            static.copy_(x * scale)
            graph.replay()
            assert_close(result.cpu(), F.mish(x * scale).log_softmax(1))
            seen.append(noise.cpu())
    assert not torch.equal(*seen)


def test_threads_make_and_share_plans_at_once():
    start = threading.Barrier(4)

    def train(seed):
        start.wait()
        for width in range(30, 36):
            x, on_device = (each.add(seed).requires_grad_() for each in pair(3, width))
            for each in (x, on_device):
                F.layer_norm(F.gelu(each), [width]).exp().sum().backward()
            assert_close(on_device.grad.cpu(), x.grad, rtol=1e-3, atol=1e-4)

    with on_the_device(), ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(4)))


def test_modes_and_autocast_see_the_op_and_not_its_parts():
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    class Ops(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **kwargs or {})

    x = pair(3, 29, dtype=torch.bfloat16)[1]
    with torch.autocast("cuda"), torch.device("meta"), Functions(), Ops():
        result = torch.sigmoid(x)
    assert seen == ["sigmoid", "aten::sigmoid"] and result.dtype == torch.bfloat16


@pytest.mark.slow
def test_the_compiler_leaves_recipes_alone():
    graphs = []

    def model(x):
        return x.nonzero().sum() + F.softplus(x).sum().item()

    x, on_device = pair(2, 41)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph.code) or graph)
    with on_the_device():
        assert_close(compiled(on_device).cpu(), model(x))
    assert graphs and not any("dipu" in code for code in graphs)


@pytest.mark.parametrize("size", [2**16, slow(2**22)])
def test_temporary_memory_is_freed_as_a_plan_goes(size):
    x = torch.ones(size, device="cuda")
    for _ in ("by the recipe", "by its plan"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        F.gelu(x, approximate="tanh")
        assert torch.cuda.memory_allocated() == before
        assert torch.cuda.max_memory_allocated() - before <= 5 * x.nbytes


@under(BASIC, HOST)
def test_the_fallback_stays_first_where_it_copies_nothing(set_up):
    (row,) = [each for each in routes_named("roll.default") if each["tensors"] == "dense"]
    expected = ["fallback"] if set_up.name == "host" else ["composed", "fallback"]
    assert [step["step"] for step in row["steps"]] == expected


@under(
    BASIC, BASIC.but(DIPU_PYTHON_DEVICE_AS_CUDA="false"), slow(BASIC.but(DIPU_MOCK_CUDA="false"))
)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_each_mode_and_device_composes(mode):
    def model(x):
        places = torch.arange(4, device=x.device)
        return F.layer_norm(F.embedding(places, x).tril() * 0.3, [7]).topk(2).values

    x = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    with on_the_device(), mode():
        for index in (0, 1, 1):
            result = model(x.to(f"{torch_dipu.dipu.diputype}:{index}"))
            assert result.device.index == index
            assert_close(result.cpu(), model(x))
