"""CUDA graphs. On `sim`, they are under the race check."""

import copy
import functools
import gc
import threading
import warnings
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import cuda, nn
from torch.utils.checkpoint import checkpoint

from tests.support.set_ups import HOST, SIM, under
from torch_dipu import _C

pytestmark = under(HOST, SIM)

NOT_PERMITTED = "operation not permitted when stream is capturing"
PREVIOUS_ERROR = "operation failed due to a previous error during capture"


@pytest.fixture(autouse=True)
def _left_as_found():
    torch.manual_seed(0)
    yield
    assert cuda.current_stream() == cuda.default_stream()
    assert not cuda.is_current_stream_capturing()
    cuda.synchronize()


def captured(work, **options):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, **options):
        result = work()
    return graph, result


def on_a_side_stream(work):
    side = cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        work()
    cuda.current_stream().wait_stream(side)


def test_capture_launches_nothing_and_replay_launches_what_eager_does():
    x = torch.rand(4, 8, device="cuda")
    many = [torch.rand(3, device="cuda") for _ in range(4)]

    def work():
        torch._foreach_mul_(many, 2)
        return x.sum(1), x.sort().values, x.clone()

    def routes(launches):
        return [each["kind"] for each in launches]

    graphs = []
    assert _C.launches_of(lambda: graphs.append(captured(work))) == []
    assert routes(_C.launches_of(graphs[0][0].replay)) == routes(_C.launches_of(work))


OPS = {
    "broadcast and promotion": lambda x: (x + x[0]) * x.long() / 2,
    "views": lambda x: x.t()[1:].flip(0).reshape(-1).contiguous(),
    "in place on a view": lambda x: x.clone().t()[::2].mul_(3).add_(1),
    "out of another size": lambda x: torch.cat([x, x], out=x.new_empty(0)),
    "products": lambda x: torch.addmm(x[0], x.t(), x) @ x.t(),
    "conjugate": lambda x: torch.complex(x, x).mH @ torch.complex(x, -x),
    "two results": lambda x: torch.stack([each.float() for each in x.topk(2)]),
    "factories": lambda x: x + torch.arange(6, device="cuda") + torch.eye(4, 6, device="cuda"),
    "indices": lambda x: x[x.argmax(0)].index_put_((x.argmin(1) % 6,), x),
    "known size": lambda x: x.repeat_interleave(x[:, 0].long() * 0 + 2, 0, output_size=8),
    "lists": lambda x: torch.stack(torch._foreach_norm(torch._foreach_add(list(x), 1))),
    "norm": lambda x: nn.functional.layer_norm(x.half(), (6,)),
    "convolution": lambda x: nn.functional.conv2d(x[None, None], x[None, None, :2, :2]),
    "attention": lambda x: nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3),
    "no meta function": lambda x: torch.batch_norm_stats(x[None], 1e-5)[1],
    "growing": lambda x: (x + 1).resize_(50, 6)[:4],
    "nothing": lambda x: x[:0].exp().sum(0),
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_replay_gives_eager_results_for_new_inputs(op):
    x = torch.zeros(4, 6, device="cuda")
    graph, result = captured(lambda: op(x))
    for _ in range(2):
        x.copy_(torch.randn(4, 6))
        graph.replay()
        torch.testing.assert_close(result, op(x))


def test_replays_draw_the_numbers_of_eager_calls():
    own = torch.Generator("cuda")

    def work():
        dropped = nn.functional.dropout(torch.ones(32, device="cuda"))
        return torch.stack(
            [dropped, torch.rand_like(dropped), dropped.clone().normal_(generator=own)]
        )

    def three_draws(draw):
        torch.manual_seed(5)
        own.manual_seed(6)
        return torch.stack([draw().clone() for _ in range(3)] + [work()])

    before = cuda.get_rng_state()
    graph, result = captured(work)
    assert torch.equal(cuda.get_rng_state(), before)
    replayed = three_draws(lambda: graph.replay() or result)
    assert torch.equal(replayed, three_draws(work))
    assert (replayed[0] != replayed[1]).any(1).all()


def test_activation_checkpoints_redraw_the_same_mask():
    x = torch.ones(64, device="cuda", requires_grad=True)

    def work():
        y = checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    graph, (y, gradient) = captured(work)
    for _ in range(2):
        graph.replay()
        assert torch.equal(gradient, 2 * y) and 0 < y.count_nonzero() < 64


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda p: torch.optim.Adam(p, 0.01, capturable=True, foreach=True),
        lambda p: torch.optim.AdamW(
            p, torch.tensor(0.01, device="cuda"), capturable=True, fused=True
        ),
        lambda p: torch.optim.RMSprop(p, 0.01, capturable=True, foreach=False),
        lambda p: torch.optim.SGD(p, 0.01, momentum=0.9),
    ],
    ids=["foreach Adam", "fused AdamW", "RMSprop", "SGD"],
)
def test_whole_training_step(optimizer):
    layers = (
        nn.Conv2d(1, 2, 3, bias=False),
        nn.BatchNorm2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(8, 3),
    )
    template = nn.Sequential(*layers).cuda()
    batches = torch.randn(4, 5, 1, 4, 4).cuda()
    labels = torch.randint(3, (5,)).cuda()

    def train(is_graphed):
        torch.manual_seed(1)
        model, x = copy.deepcopy(template), batches[0].clone()
        stepper = optimizer(model.parameters())

        def step():
            stepper.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            stepper.step()

        on_a_side_stream(step)
        run = captured(step)[0].replay if is_graphed else step
        for batch in batches[1:]:
            x.copy_(batch)
            run()
        if not is_graphed:
            cuda.synchronize()  # The optimizer's state belongs to the side stream.
        return model.state_dict()

    torch.testing.assert_close(train(True), train(False))


def test_make_graphed_callables():
    eager = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8)).cuda()
    sample = torch.randn(3, 4, device="cuda", requires_grad=True)
    graphed = cuda.make_graphed_callables(copy.deepcopy(eager), (sample,))
    for _ in range(2):
        x = torch.randn(3, 4, device="cuda", requires_grad=True)
        results = []
        for model in (eager, graphed):
            y = model(x)
            results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])])
        torch.testing.assert_close(*results)


def test_pool_is_private_reused_shared_and_released():
    mebibyte, x = 1 << 20, torch.ones(1 << 20, device="cuda")
    gc.collect()
    cuda.empty_cache()
    before = cuda.memory_reserved()

    def chain():
        y = x
        for _ in range(30):
            y = y + 1
        return y

    first, y = captured(chain)
    assert cuda.memory_reserved() - before <= 20 * mebibyte
    second, z = captured(functools.partial(torch.mul, y, 2), pool=first.pool())
    assert cuda.memory_reserved() - before <= 20 * mebibyte
    cuda.empty_cache()
    bystanders = [torch.zeros_like(x) for _ in range(4)]
    first.replay()
    second.replay()
    assert z.unique().tolist() == [62] and not any(each.any() for each in bystanders)

    first.replay()
    del first, second, bystanders
    assert y.sum().item() == 31 * len(x)
    del y, z
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


def test_pool_handles_are_distinct():
    handle = cuda.graph_pool_handle()
    assert len({handle, cuda.graph_pool_handle(), cuda.MemPool().id}) == 3
    assert captured(lambda: torch.ones(1, device="cuda"), pool=handle)[0].pool() == handle


def test_input_that_the_program_dropped_stays_valid():
    inputs = [torch.full((1 << 20,), 2.0, device="cuda")]
    graph, total = captured(lambda: inputs[0].amax())
    inputs.clear()
    cuda.empty_cache()
    torch.zeros(1 << 20, device="cuda")
    graph.replay()
    assert total.item() == 2


def test_side_stream_joins_and_other_streams_run_at_once():
    x, apart = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    side, unrelated = cuda.Stream(), cuda.Stream()

    def work():
        y = x + 1
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            assert cuda.is_current_stream_capturing()
            z = y * 10
        with cuda.stream(unrelated):
            assert not cuda.is_current_stream_capturing()
            assert apart.add_(1).sum().item() == 4
        cuda.current_stream().wait_stream(side)
        return z + y

    graph, result = captured(work)
    x.fill_(2)
    on_a_side_stream(graph.replay)
    assert result.tolist() == [33] * 4 and apart.tolist() == [1] * 4


def test_another_thread_on_the_captured_stream_is_captured():
    x = torch.zeros(2, device="cuda")

    def add_on(stream):
        with cuda.stream(stream):
            x.add_(1)

    def work():
        thread = threading.Thread(target=add_on, args=[cuda.current_stream()])
        thread.start()
        thread.join()

    graph, _ = captured(work)
    assert x.tolist() == [0, 0]
    graph.replay()
    assert x.tolist() == [1, 1]


def test_pinned_copies_are_replayed_and_cpu_numbers_are_frozen():
    source, target = torch.zeros(3).pin_memory(), torch.zeros(3).pin_memory()
    scale = torch.tensor(2.0)
    graph, _ = captured(
        lambda: target.copy_(source.to("cuda", non_blocking=True) * scale, non_blocking=True)
    )
    source.fill_(4)
    scale.fill_(100)
    graph.replay()
    cuda.synchronize()
    assert target.tolist() == [8, 8, 8]


def test_graph_of_another_device():
    x = torch.ones(2, device="cuda:1")
    with cuda.device(1):
        graph, y = captured(lambda: x + torch.ones(2, device="cuda"), stream=cuda.Stream())
    graph.replay()
    assert y.device == x.device and y.tolist() == [2, 2] and cuda.current_device() == 0


FORBIDDEN = {
    "device": lambda x: cuda.synchronize(),
    "accelerator": lambda x: torch.accelerator.synchronize(),
    "stream": lambda x: cuda.current_stream().synchronize(),
    "query": lambda x: cuda.current_stream().query(),
    "item": lambda x: x.sum().item(),
    "branch": lambda x: bool(x.any()),
    "equal": lambda x: torch.equal(x, x),
    "to the host": lambda x: x.cpu(),
    "from the host": lambda x: torch.tensor([1.0], device="cuda"),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "other device": lambda x: x.to("cuda:1"),
    "growing an input": lambda x: x.resize_(1000),
    "default stream": lambda x: cuda.default_stream().wait_stream(cuda.current_stream()),
    "nested": lambda x: cuda.CUDAGraph().capture_begin(),
}


@pytest.mark.parametrize("work", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_cuda_forbids_fails_the_capture(work):
    x, graph = torch.ones(3, device="cuda"), cuda.CUDAGraph()
    with pytest.raises(torch.AcceleratorError, match=PREVIOUS_ERROR), cuda.graph(graph):  # noqa: SIM117
        with pytest.raises(torch.AcceleratorError, match=NOT_PERMITTED):
            work(x)
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    with cuda.graph(graph):
        x.add_(1)
    graph.replay()
    assert x.tolist() == [2, 2, 2]


def test_misuse_of_streams_and_events():
    x, side = torch.ones(3, device="cuda"), cuda.Stream()

    def unjoined():
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            x.add_(1)

    with pytest.raises(RuntimeError, match="unjoined work"):
        captured(unjoined)
    with pytest.raises(RuntimeError, match="event last recorded in a capturing stream"):
        captured(lambda: cuda.current_stream().record_event().synchronize())
    with pytest.raises(RuntimeError, match="non-default stream"):
        cuda.CUDAGraph().capture_begin()
    with pytest.warns(UserWarning, match="empty"):
        captured(lambda: None)

    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    graph, _ = captured(lambda: (start.record(), x.add_(1), end.record()))
    with pytest.raises(RuntimeError, match="has no time"):
        start.elapsed_time(end)
    with pytest.raises(RuntimeError, match="replay of another graph"):
        captured(graph.replay)
    with cuda.stream(side), pytest.raises(RuntimeError, match="already owns"):
        graph.capture_begin()
    assert x.tolist() == [1, 1, 1]


def test_bad_arguments_raise_at_capture_and_leave_it_usable():
    x = torch.ones(2, 3, device="cuda")

    def work():
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            x @ x
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            x.addmm_(x, x)
        return x + 1

    graph, y = captured(work)
    graph.replay()
    assert y.sum().item() == 12


def test_kernel_does_not_run_a_call_that_cannot_be_recorded():
    x, gradient = torch.ones(2, 3, device="cuda")
    options = {"weight_decay": 0.0, "momentum": 0.0, "lr": 1.0, "dampening": 0.0}
    flags = dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)

    def work():
        with pytest.raises(RuntimeError, match="same device"):
            torch._fused_sgd_([x], [gradient], [], grad_scale=torch.ones(1), **options, **flags)
        return x + 1

    captured(work)
    assert x.tolist() == [1, 1, 1]


def test_graph_that_is_dropped_during_its_capture():
    with cuda.stream(cuda.Stream()):
        graph = cuda.CUDAGraph()
        graph.capture_begin()
        torch.ones(3, device="cuda")
        del graph
        assert torch.ones(3, device="cuda").sum().item() == 3


def test_autocast_and_inference_mode_are_those_of_the_capture():
    x = torch.randn(4, 4, device="cuda")
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        graph, y = captured(lambda: (x @ x).softmax(0))
        expected = (x @ x).softmax(0)
    graph.replay()
    torch.testing.assert_close(y, expected)


def test_result_that_was_sent_to_another_process_still_follows_replays():
    x = torch.ones(2, device="cuda")
    graph, y = captured(lambda: x * 2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* sent as copies")
        ForkingPickler.dumps(y)
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [10, 10]


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("at_replay", [torch.bfloat16, torch.float64], ids=str)
def test_default_dtype_is_that_of_the_capture(at_replay):
    x = torch.tensor([1, 257, 1001, 2**24 + 1], device="cuda")

    def work():
        return [
            *(x / 3, x / x.flip(0), x * 0.1, 1.001 ** x[:3], x * 1j, x.sqrt(), x.clamp(min=1.5)),
            *(x > 256.5, x == 2.0**24, x.clone().le_(1000.5), torch.where(x > 1, x, 0.1)),
            *(x + 1, x.double(), x.sum(0, dtype=torch.float64), x.logsumexp(0), x.double() / x),
            *torch._foreach_div([x, x.double(), x.float()], 3),
            torch.kaiser_window(4, device="cuda"),
        ]

    graph, results = captured(work)
    with default_dtype(at_replay):
        graph.replay()
    torch.testing.assert_close(results, work(), rtol=0, atol=0)


def test_replay_leaves_the_default_dtype_alone():
    """It is the process's, so other threads see whatever a step sees."""
    seen = []
    with torch.library._scoped_library("graph_test", "FRAGMENT") as library:
        library.define("look(Tensor(a!) x) -> ()")
        library.impl("look", lambda x: seen.append(torch.get_default_dtype()), "CPU")
        x = torch.ones(1, device="cuda")
        graph, _ = captured(lambda: torch.ops.graph_test.look(x))
        with default_dtype(torch.float64):
            graph.replay()
        graph.reset()
    assert seen == [torch.float64]


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="It came with PyTorch 2.12.")
def test_accelerator_graph():
    x, graph = torch.zeros(2, device="cuda"), torch.accelerator.Graph()
    with torch.Stream() as stream, graph:
        assert stream.is_capturing()
        x += 1
    graph.replay()
    graph.replay()
    assert x.tolist() == [2, 2]


def test_number_looked_up_in_a_tensor_has_no_dimensions():
    values = torch.arange(4, device="cuda")
    graph, found = captured(lambda: torch.isin(7, values))
    values += 5
    graph.replay()
    assert found.tolist() is True
