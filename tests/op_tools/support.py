"""Faults to plant on the device, and readers for what the tools write."""

import csv
from pathlib import Path

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import op_tools

JOBS = Path(__file__).with_name("jobs")
RESULTS = Path("op_tools_results")
TOOLS = [
    op_tools.OpCapture,
    op_tools.OpAutoCompare,
    op_tools.OpDtypeCast,
    op_tools.OpFallback,
    op_tools.OpObserve,
    op_tools.OpOverflowCheck,
    op_tools.OpTimeMeasure,
]


class Fault(TorchDispatchMode):
    """Has `spoil(result, *args)` run after each of the device's calls of an ATen op."""

    def __init__(self, op, spoil=lambda result, *_: result.add_(1)):
        super().__init__()
        self._op, self.spoil = op, spoil

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        first = args[0] if args else None
        if func.overloadpacket is self._op and isinstance(first, torch.Tensor) and first.is_cuda:
            self.spoil(result, *args)
        return result


def values(*shape, dtype=torch.float32, requires_grad=False, seed=0):
    numbers = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return numbers.to("cuda", dtype).requires_grad_(requires_grad)


def handled(tool):
    return {op.name: op.calls for op in tool.results.ops}


def found(tool):
    return [(finding.op, finding.phase) for finding in tool.results.findings]


def csv_rows(folder):
    (path,) = (RESULTS / folder).iterdir()
    with path.open(newline="") as file:
        return list(csv.DictReader(file, strict=True))


def compared():
    return csv_rows("op_autocompare_result")


def timed():
    return csv_rows("op_time_measure_result")


def captures(name="*"):
    """The folders of an op's captures, in the order of the calls."""
    paths = (RESULTS / "op_capture_results").glob(f"{name}/*/*/*/input.pth")
    return sorted((path.parent for path in paths), key=lambda folder: int(folder.parent.name))


def table_rows(text):
    """The cells of every printed table's lines, headers included."""
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def gpt2(**options):
    import transformers

    sizes = {"vocab_size": 96, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, **options)
    model = transformers.GPT2LMHeadModel(config).cuda()
    tokens = torch.randint(96, (2, 16)).cuda()
    return model, lambda: model(tokens, labels=tokens).loss


def resnet():
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5
    )
    model = transformers.ResNetForImageClassification(config).cuda()
    images, labels = torch.randn(4, 3, 32, 32).cuda(), torch.randint(5, (4,)).cuda()
    return model, lambda: nn.functional.cross_entropy(model(images).logits, labels)


def train(make_model, *tools, steps=2, make_optimizer=None):
    """The weights and buffers after some steps from a fixed seed."""
    torch.manual_seed(0)
    model, loss = make_model()
    if make_optimizer:
        optimizer = make_optimizer(model.parameters())
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for tool in tools:
        tool.start()
    try:
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    finally:
        for tool in tools:
            tool.stop()
    return model.state_dict()
