"""A small transformer in GPT-2's shape, whose fallbacks rank the kernels that are missing."""

import copy
import json
import math
from collections import Counter
from collections.abc import Callable, Collection

import torch
from torch import nn
from torch.nn import functional

from torch_dipu._conform.events import VerdictError, tell
from torch_dipu._conform.overloads import find_op, form_to_list
from torch_dipu._fallbacks import FallbackReport, record_fallbacks

_HEADS = 4
_STEPS = 3


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU("tanh"), narrow)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.before(x).chunk(3, dim=-1)
        query, key, value = (each.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for each in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.after(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def transformer(words: int, width: int) -> nn.Module:
    layers = [_Block(width), _Block(width), nn.LayerNorm(width), nn.Linear(width, words)]
    return nn.Sequential(nn.Embedding(words, width), *layers)


def trainer(model: nn.Module, tokens: torch.Tensor) -> Callable[[], float]:
    """A function that takes one step, and returns the loss."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        )
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return loss.item()

    return step


def _tell_ranking(fallbacks: FallbackReport, kernel_checks: Collection[str]) -> None:
    seconds: dict[torch._ops.OpOverload, float] = {}
    calls: Counter[torch._ops.OpOverload] = Counter()
    for name, cost in fallbacks.items():
        is_attention = "_scaled_dot_product_" in name  # One kernel supplies it whole.
        if found := find_op("aten::scaled_dot_product_attention" if is_attention else name):
            op = form_to_list(found)
            seconds[op] = seconds.get(op, 0) + cost.seconds
            calls[op] += cost.calls
    for op in sorted(seconds, key=lambda op: -seconds[op]):
        row = {
            "op": op.name(),
            "schema": str(op._schema),
            "calls": calls[op],
            "seconds": round(seconds[op], 6),
            "share": round(seconds[op] / fallbacks.total.seconds, 4),
            "has_kernel": op.name().replace("aten::", "kernels.") in kernel_checks,
        }
        tell("fallback", json.dumps(row))


def _tell_savings(report: FallbackReport) -> None:
    for name, cost in report.composed.items():
        if cost.saving > 0 and (found := find_op(name)):
            op = form_to_list(found)
            row = {"op": op.name(), "schema": str(op._schema), "saving": cost.saving}
            tell("composed", json.dumps(row | cost._asdict()))


def check_training(kernel_checks: Collection[str]) -> str:
    torch.manual_seed(0)
    model, tokens = transformer(words=1024, width=192), torch.randint(1024, (2, 129))
    on_device = trainer(copy.deepcopy(model).cuda(), tokens.cuda())
    on_cpu = trainer(model, tokens)
    for step in range(1, _STEPS + 1):  # The last is the one that is ranked, with warm caches.
        tell("doing", f"taking step {step}")
        with record_fallbacks() as fallbacks:
            loss = on_device()
        if not math.isclose(loss, expected := on_cpu(), rel_tol=1e-3):
            raise VerdictError("wrong", f"the loss of step {step} is {loss}, not {expected}")
    _tell_ranking(fallbacks, kernel_checks)
    _tell_savings(fallbacks)
    composed = sum(cost.calls for cost in fallbacks.composed.values())
    rest = f", and {composed} were composed on the device" if composed else ""
    return f"{fallbacks.total.calls} calls of a step fell back to the CPU{rest}"
