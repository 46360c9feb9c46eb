"""CUDA graphs as CANN's models. The stand-in refuses waits and blocking copies in a capture."""

import copy
import gc
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import cuda

from tests.graphs.test_graphs import OPS, captured, on_a_side_stream
from tests.graphs.test_native_graphs import runs_of
from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls, fail_next, held, library
from tests.vendors.ascend.set_ups import ASCEND

ONE_LAUNCH = Counter(aclmdlRIExecuteAsync=1)
WITH_NO_FALLBACK = ASCEND.but(DIPU_ON_FALLBACK="ERROR")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    gc.collect()


def calls_of(work):
    """Without the choice of the thread's device, with which every entry of the vendor starts."""
    with counted_calls() as seen:
        work()
    del seen["aclrtSetCurrentContext"]
    return seen


def small_model(family, dtype, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=64, initializer_range=0.3, **sizes, **heads, **options
    )
    return getattr(transformers, f"{family}ForCausalLM")(config).to("cuda", dtype)


@pytest.mark.slow
@under(WITH_NO_FALLBACK)
@pytest.mark.parametrize(("family", "dtype"), [("Qwen3", torch.bfloat16), ("Llama", torch.float32)])
@torch.no_grad()
def test_decoding_step_replays_with_one_call_and_gives_eager_tokens(family, dtype):
    model, prompt = small_model(family, dtype).eval(), torch.randint(64, (2, 4)).cuda()

    def decode(is_graphed):
        cache = transformers.StaticCache(model.config, max_cache_len=16)
        token = model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)

        def step():
            token.copy_(model(token, past_key_values=cache).logits.argmax(-1))

        run, tokens = captured(step)[0].replay if is_graphed else step, []
        for _ in range(6):
            assert (calls_of(run) == ONE_LAUNCH) == is_graphed
            tokens.append(token.flatten().tolist())
        return tokens

    eager = decode(False)
    assert decode(True) == eager and len(set(map(tuple, eager))) > 2


@pytest.mark.slow
@under(WITH_NO_FALLBACK)
@pytest.mark.parametrize("option", ["foreach", "fused"])
def test_training_step_replays_with_one_call_and_gives_eager_weights(option):
    template, batches = small_model("Qwen3", torch.float32), torch.randint(64, (3, 2, 6)).cuda()

    def train(is_graphed):
        model, tokens = copy.deepcopy(template), batches[0].clone()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, capturable=True, **{option: True})

        def step():
            optimizer.zero_grad()
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        on_a_side_stream(step)
        run = captured(step)[0].replay if is_graphed else step
        for batch in batches[1:]:
            tokens.copy_(batch)
            assert (calls_of(run) == ONE_LAUNCH) == is_graphed
        cuda.synchronize()
        return {name: each.cpu() for name, each in model.state_dict().items()}

    torch.testing.assert_close(train(True), train(False), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@under(ASCEND)
@pytest.mark.parametrize("name", OPS)
def test_replay_gives_eager_results_for_new_inputs(name):
    x = torch.zeros(4, 6, device="cuda")
    graph, result = captured(lambda: OPS[name](x))
    for _ in range(2):
        x.copy_(torch.randn(4, 6))
        graph.replay()
        torch.testing.assert_close(result.cpu(), OPS[name](x).cpu())


IN_PLACE = {
    "index_copy_": lambda x, i: x.index_copy_(1, i, x[:, :2] + 1),
    "index_add_": lambda x, i: x.index_add_(0, i, x[:2] + 1),
    "scatter_": lambda x, i: x.scatter_(1, i[None], 7),
    "addmm_": lambda x, i: x.addmm_(x + 1, x + 2),
    "tril_": lambda x, i: x.tril_(),
}


@under(WITH_NO_FALLBACK)
@pytest.mark.parametrize("name", IN_PLACE)
def test_op_in_place_keeps_its_kernel(name):
    x, indices = torch.randn(4, 4).cuda(), torch.tensor([3, 1]).cuda()
    expected = IN_PLACE[name](x.cpu(), indices.cpu())
    graph, _ = captured(lambda: IN_PLACE[name](x, indices))
    assert calls_of(graph.replay) == ONE_LAUNCH
    torch.testing.assert_close(x.cpu(), expected)


DRAWS = {
    "uniform": lambda x, own: torch.rand_like(x),
    "normal": lambda x, own: x.clone().normal_(generator=own),
    "integers": lambda x, own: torch.randint(1000, x.shape, device="cuda"),
    "multinomial": lambda x, own: torch.multinomial(x, 1),
    "dropout": lambda x, own: F.dropout(x),
    "dropout with a mask": lambda x, own: torch.native_dropout(x, 0.5, True)[0],
    "after dropout that is off": lambda x, own: torch.rand_like(
        F.dropout(F.dropout(x, 0), training=False)
    ),
    "attention": lambda x, own: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.5),
    "composed": lambda x, own: x.clone().exponential_(),
    "bernoulli": lambda x, own: x.clone().bernoulli_(0.5),
}


@torch.no_grad()
def check_draws(name):
    """Gives the graph, whose replays are queued together and draw what eager calls do."""
    x, own = torch.rand(16, 16, device="cuda"), torch.Generator("cuda")

    def work():
        return torch.stack([DRAWS[name](x, own) + 0 for _ in range(2)])

    def three(draw):
        torch.manual_seed(5)
        own.manual_seed(6)
        with held(cuda.current_stream()):
            drawn = [draw().clone() for _ in range(3)]
        return torch.stack(drawn).cpu(), cuda.get_rng_state().tolist(), own.get_offset()

    graph, result = captured(work)
    (replayed, *states), (eager, *eager_states) = (
        three(lambda: graph.replay() or result),
        three(work),
    )
    assert torch.equal(replayed, eager) and states == eager_states
    assert len(replayed.flatten(2).flatten(0, 1).unique(dim=0)) == 6
    return graph


@under(WITH_NO_FALLBACK)
@pytest.mark.parametrize("name", DRAWS)
def test_each_replay_draws_the_numbers_of_eager_calls(name):
    seen = calls_of(check_draws(name).replay)
    # CANN's Bernoulli takes its seed only as a number.
    launched = {each for each in seen if each.startswith("aclnn")}
    assert ("aclnnInplaceBernoulli" in launched) if name == "bernoulli" else not launched


@under(ASCEND.but("ascend without seeds in tensors", without=["aclnnInplaceUniformTensor*"]))
def test_op_that_cannot_read_its_seed_stays_out_of_the_graph():
    assert calls_of(check_draws("uniform").replay)["aclnnInplaceUniform"] == 2


@under(WITH_NO_FALLBACK)
def test_pinned_number_is_read_at_each_replay():
    number, x = torch.tensor(1.0).pin_memory(), torch.zeros(3, device="cuda")
    graph, y = captured(lambda: x[0].copy_(number, non_blocking=True) + 1)
    number.fill_(5)
    graph.replay()
    assert y.item() == 6


def test_index_out_of_range_in_a_replay_fails_later_waits():
    def program():
        table, indices = torch.ones(4, 4).cuda(), torch.tensor([0, 3]).cuda()
        graphs = [captured(lambda: F.embedding(indices, table) * 2)[0] for _ in range(2)]
        for graph in graphs:  # They share nothing that they write.
            with cuda.stream(cuda.Stream()):
                assert calls_of(graph.replay) == ONE_LAUNCH
        cuda.synchronize()
        indices[1:].add_(1)
        graphs[1].replay()
        with pytest.raises(RuntimeError, match=r"device-side assert triggered.*embedding"):
            cuda.synchronize()

    WITH_NO_FALLBACK.call(program)


def replays_rightly(native_runs):
    x = torch.ones(2, device="cuda")
    graph, y = captured(lambda: (x + 1) * 3)
    graph.replay()
    assert y.tolist() == [6, 6] and runs_of(graph) == native_runs
    return graph


@under(ASCEND)
@pytest.mark.parametrize(
    ("function", "code"),
    [("aclmdlRICaptureBegin", 207000), ("aclmdlRICaptureBegin", 207010), ("aclnnMuls", 507000)],
)
def test_failure_in_a_capture_costs_only_speed(function, code):
    fail_next(function, code)
    replays_rightly([])
    replays_rightly([(0, 2)])


def test_graphs_that_cann_has_no_room_for_are_replayed_call_by_call():
    def program():
        first = replays_rightly([(0, 2)])
        replays_rightly([])
        first.reset()
        assert library.stand_in_graphs(0) == 0
        return replays_rightly([(0, 2)])  # It is alive at exit.

    run = ASCEND.call(program, finalizes=True, STAND_IN_GRAPHS="1")
    assert run.stderr.count("replayed call by call") == 1 and "207008" in run.stderr


@under(ASCEND.but("ascend without graphs", without=["aclmdlRI*"]))
def test_cann_without_graphs():
    replays_rightly([])
