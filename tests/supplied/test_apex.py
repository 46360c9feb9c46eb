"""dipu's apex, against PyTorch's optimizers and the papers' formulas in float64."""

import copy
import functools
import inspect

import amp_C
import pytest
import torch
from apex import normalization, optimizers
from apex.multi_tensor_apply import multi_tensor_applier
from torch import nn

from tests.composed.support import ASCEND
from tests.support.set_ups import HOST, SIM, slow, under
from torch_dipu._supplied import multi_tensor

everywhere = under(HOST, slow(SIM), slow(ASCEND))


def drawn(seed, dtype=torch.float32, device="cuda"):
    """Every dtype holds these values exactly."""
    torch.manual_seed(seed)
    values = [(torch.randn(shape) * 16).round() / 16 for shape in [(40, 30), (7,), (2, 3, 4, 5)]]
    values[2] = values[2].to(memory_format=torch.channels_last)
    return [each.to(device, dtype) for each in values]


def trained(make, dtype=torch.float32, device="cuda", steps=3):
    params = [nn.Parameter(each) for each in drawn(0, dtype, device)]
    optimizer = make(params)
    for step in range(steps):
        for param, grad in zip(params, drawn(step + 1, dtype, device), strict=True):
            param.grad = grad.contiguous()
        optimizer.step()
    return [each.detach().cpu().double() for each in params]


class Formula:
    """An optimizer whose `move` gives what to subtract from one parameter."""

    def __init__(self, move, params, **settings):
        self.move, self.params, self.settings = move, params, settings
        self.states, self.count = [{} for _ in params], 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        norm = torch.cat([each.grad.flatten() for each in self.params]).norm()
        for param, state in zip(self.params, self.states, strict=True):
            param -= self.move(param, param.grad, state, self.count, norm, **self.settings)


def averaged(state, name, value, beta):
    state[name] = beta * state.get(name, 0) + (1 - beta) * value
    return state[name]


def biased_adam(p, g, state, count, norm, lr):
    return lr * averaged(state, "m", g, 0.9) / (averaged(state, "v", g * g, 0.999).sqrt() + 1e-8)


def lamb(p, g, state, count, norm, lr, weight_decay):
    g = g / max(norm, 1)
    m = averaged(state, "m", g, 0.9) / (1 - 0.9**count)
    v = averaged(state, "v", g * g, 0.999) / (1 - 0.999**count)
    update = m / (v.sqrt() + 1e-6) + weight_decay * p
    return lr * update * (p.norm() / update.norm() if weight_decay else 1)


def novograd(p, g, state, count, norm, lr, weight_decay, **_):
    state.setdefault("v", g.square().sum())
    v = averaged(state, "v", g.square().sum(), 0.999)
    return lr * averaged(state, "m", g / (v.sqrt() + 1e-8) + weight_decay * p, 0.9)


def late_decay(p, g, state, count, norm, lr, weight_decay, momentum, **_):
    state["m"] = momentum * state.get("m", 0) + g
    return lr * (state["m"] + weight_decay * p)


def formula(move):
    return functools.partial(Formula, move)


DECAY = {"lr": 0.05, "weight_decay": 0.093}  # No gradient cancels its decay.
# Ours, the reference, the settings of both, and those of ours alone.
OPTIMIZERS = {
    "adamw": ("FusedAdam", torch.optim.AdamW, DECAY, {}),
    "adam": ("FusedAdam", torch.optim.Adam, DECAY, {"adam_w_mode": False}),
    "capturable": ("FusedAdam", torch.optim.AdamW, DECAY, {"capturable": True}),
    "masters": ("FusedAdam", torch.optim.AdamW, DECAY, {"master_weights": True}),
    "biased": ("FusedAdam", formula(biased_adam), {"lr": 0.05}, {"bias_correction": False}),
    "sgd": ("FusedSGD", torch.optim.SGD, DECAY, {}),
    "dampened": ("FusedSGD", torch.optim.SGD, DECAY | {"momentum": 0.9, "dampening": 0.3}, {}),
    "nesterov": ("FusedSGD", torch.optim.SGD, DECAY | {"momentum": 0.9, "nesterov": True}, {}),
    "late": ("FusedSGD", formula(late_decay), DECAY | {"momentum": 0.5}, {"wd_after_momentum": 1}),
    "adagrad": ("FusedAdagrad", torch.optim.Adagrad, DECAY, {}),
    "lamb": ("FusedLAMB", formula(lamb), DECAY, {}),
    "plain lamb": ("FusedLAMB", formula(lamb), {"lr": 0.05, "weight_decay": 0}, {}),
    "novograd": (
        "FusedNovoGrad",
        formula(novograd),
        DECAY,
        {"bias_correction": False, "reg_inside_moment": True},
    ),
}


@everywhere
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("case", OPTIMIZERS)
def test_optimizer(case, dtype, error, monkeypatch):
    monkeypatch.setattr(multi_tensor, "_BATCH_ELEMENTS", 200)
    name, reference, both, own = OPTIMIZERS[case]
    got = trained(functools.partial(getattr(optimizers, name), **both, **own), dtype)
    wanted = trained(functools.partial(reference, **both), torch.float64, "cpu")
    torch.testing.assert_close(got, wanted, rtol=error, atol=error)


@pytest.mark.parametrize("first", [optimizers.FusedAdam, torch.optim.AdamW])
def test_adam_resumes_with_its_steps_and_exact_moments(first):
    param = nn.Parameter(drawn(0, torch.bfloat16)[0])
    param.grad = drawn(1, torch.bfloat16)[0]
    before = first([param])
    before.step()
    after = optimizers.FusedAdam([param], adam_w_mode=False)
    after.load_state_dict(copy.deepcopy(before.state_dict()))
    assert torch.equal(after.state[param]["exp_avg"], before.state[param]["exp_avg"].float())
    after.step()
    assert after.param_groups[0]["step"] == 2
    assert copy.deepcopy(after).adam_w_mode == 0


@everywhere
def test_capturable_adam_replays_under_a_scaler_and_skips_overflows():
    param = nn.Parameter(torch.ones(8, device="cuda"))
    param.grad, slope = torch.zeros_like(param), torch.ones_like(param)
    optimizer = optimizers.FusedAdam([param], lr=0.125, capturable=True)
    scaler = torch.amp.GradScaler()

    def step():
        param.grad.copy_(scaler.scale(slope))
        scaler.step(optimizer)
        scaler.update()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for value in (1, torch.inf, 1):
        slope.fill_(value)
        graph.replay()
    assert optimizer.param_groups[0]["step"].item() == 3
    torch.testing.assert_close(param.cpu(), torch.full([8], 1 - 3 * 0.125))


def new_flag():
    return torch.zeros(1, dtype=torch.int32, device="cuda")


@everywhere
def test_list_functions():
    flag, xs, ys, outputs = new_flag(), drawn(0, torch.float16), drawn(1), drawn(2)
    wide = drawn(0, torch.float64, "cpu")
    total, each = multi_tensor_applier(amp_C.multi_tensor_l2norm, flag, [xs], True)
    torch.testing.assert_close(each.cpu(), torch.stack([x.norm() for x in wide]).float())
    torch.testing.assert_close(
        total.cpu(), torch.cat([x.flatten() for x in wide]).norm()[None].float()
    )
    multi_tensor_applier(amp_C.multi_tensor_scale, flag, [xs, outputs], 2.0**20)
    assert all(
        torch.equal(out.cpu(), x.float() * 2**20) for out, x in zip(outputs, wide, strict=True)
    )
    multi_tensor_applier(amp_C.multi_tensor_axpby, flag, [xs, ys, ys], 2, -3, -1)
    wanted = [2 * x.float() - 3 * y for x, y in zip(wide, drawn(1, device="cpu"), strict=True)]
    torch.testing.assert_close([y.cpu() for y in ys], wanted)
    assert flag.item() == 0


@everywhere
@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_a_bad_value_sets_the_flag_which_stops_sgd(bad):
    grads, params, flags = drawn(0), drawn(1), [new_flag() for _ in range(4)]
    grads[1][3] = bad
    multi_tensor_applier(amp_C.multi_tensor_scale, flags[0], [grads, grads], 0.5)
    multi_tensor_applier(amp_C.multi_tensor_l2norm, flags[1], [grads], False)
    for checked in (0, 1):
        lists = [grads, params, drawn(2)]
        multi_tensor_applier(amp_C.multi_tensor_axpby, flags[2 + checked], lists, 1, 1, checked)
    assert torch.cat(flags).tolist() == [1, 1, 1, 0]
    settings = 0.1, 0.9, 0, 0.5, False, False, True, 2
    multi_tensor_applier(amp_C.multi_tensor_sgd, flags[0], [grads, params, drawn(2)], *settings)
    torch.testing.assert_close(params, drawn(1))


def test_the_scale_backs_off_only_after_several_overflows():
    scale, growth, patience = torch.tensor([8.0]).cuda(), new_flag(), new_flag() + 2
    seen = []
    for overflows in (1, 1, 1, 0, 0, 1):
        found = torch.tensor([float(overflows)]).cuda()
        seen.append(
            amp_C.update_scale_hysteresis(scale, growth, patience, found, 2, 0.5, 2, 2).item()
        )
    assert seen == [8, 4, 2, 2, 4, 4]


def test_lists_that_do_not_match_are_refused_before_any_write():
    outputs = [*drawn(1)[:2], torch.ones(3, device="cuda")]
    with pytest.raises(RuntimeError, match="of one size"):
        multi_tensor_applier(amp_C.multi_tensor_scale, new_flag(), [drawn(0), outputs], 2)
    assert torch.equal(outputs[0], drawn(1)[0])


@everywhere
@pytest.mark.parametrize("is_affine", [True, False])
@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_norm(name, is_affine):
    torch.manual_seed(0)
    theirs = getattr(nn, name)((4, 16), 0.1, is_affine).double()
    for param in theirs.parameters():
        nn.init.normal_(param)
    ours = getattr(normalization, f"Fused{name}")((4, 16), 0.1, is_affine).cuda()
    ours.load_state_dict(theirs.state_dict())
    x, grad = torch.randn(2, 3, 4, 16)
    found = []
    for norm, like in ((ours, x.cuda()), (theirs, x.double())):
        y = norm(like.requires_grad_())
        grads = torch.autograd.grad(y, [like, *norm.parameters()], grad.to(like))
        found.append([each.cpu().float() for each in (y, *grads)])
    torch.testing.assert_close(*found)


def test_a_norms_result_has_autocasts_dtype_or_the_weights():
    norm, beyond_half = normalization.MixedFusedRMSNorm(8).cuda(), torch.full([8], 1e6).cuda()
    with torch.autocast("cuda"):
        assert torch.equal(norm(beyond_half), torch.ones(8).cuda().half())
        assert norm(beyond_half).dtype == torch.float16
    assert norm.bfloat16()(beyond_half).dtype == torch.bfloat16
    function = normalization.fused_layer_norm.FusedLayerNormAffineFunction
    assert "memory_efficient" in inspect.getfullargspec(function.forward).args
