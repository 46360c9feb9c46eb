"""What ascend_launch.py times. Run as a program, it serves dipu or torch_npu over a socket.

No workload reads a value back, so each takes the same path whether or not the ops compute.
"""

import functools
import gc
import importlib
import sys
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

TINY_OPS = {
    "add": "a + b",
    "add_": "a.add_(b)",
    "mul by a number": "a * 2.0",
    "add, broadcast": "a + row",
    "relu": "a.relu()",
    "gelu": "F.gelu(a)",
    "less than": "a < b",
    "where": "torch.where(mask, a, b)",
    "cast": "a.half()",
    "copy_": "a.copy_(b)",
    "fill_": "a.fill_(1.0)",
    "cat": "torch.cat((a, b))",
    "sum": "a.sum()",
    "softmax": "a.softmax(1)",
    "mm": "a @ b",
    "linear": "F.linear(a, b, row)",
    "layer_norm": "F.layer_norm(a, (4,), row, row)",
    "embedding": "F.embedding(indices, a)",
}
QWEN3_0_6B: dict[str, Any] = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
# Attention is causal by itself. To build a mask, transformers would read tensors back.
NO_MASK = {"full_attention": None}


class Workload(NamedTuple):
    step: Callable[[], object]
    steps: int  # In a round.
    prepare: Callable[[], object] = lambda: None  # Before each round, and not timed.


def tiny_op(statement: str, device: str) -> Workload:
    import torch

    tensors = {"a": torch.ones(4, 4), "b": torch.ones(4, 4), "row": torch.ones(4)}
    tensors |= {"mask": torch.ones(4, 4).bool(), "indices": torch.arange(4)}
    names = {name: tensor.to(device) for name, tensor in tensors.items()}
    step = eval(f"lambda: {statement}", {"torch": torch, "F": torch.nn.functional, **names})
    return Workload(step, steps=1000)


def qwen3(device: str) -> Any:
    import torch
    import transformers

    with torch.device(device):
        config = transformers.Qwen3Config(**QWEN3_0_6B)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def qwen3_decoding(device: str) -> Workload:
    """Greedy steps after a prompt of 64 tokens, over a cache that grows."""
    import torch

    model, prompt = qwen3(device).eval(), torch.randint(1000, (1, 64)).to(device)
    tokens, cache = prompt, None

    @torch.no_grad()
    def step() -> None:
        nonlocal tokens, cache
        # By position, since releases of transformers differ on the cache's name.
        logits, cache = model(tokens, NO_MASK, None, cache, use_cache=True, logits_to_keep=1)[:2]
        tokens = logits.argmax(-1)

    def read_prompt() -> None:
        nonlocal tokens, cache
        tokens, cache = prompt, None
        step()

    return Workload(step, steps=4, prepare=read_prompt)


def qwen3_static_decoding(device: str, is_captured: bool = False) -> Workload:
    """The same over a static cache, which a graph needs."""
    import torch
    import transformers

    model, prompt = qwen3(device).eval(), torch.randint(1000, (1, 64)).to(device)
    cache: Any = transformers.StaticCache(model.config, max_cache_len=128)
    token = prompt[:, :1].clone()

    @torch.no_grad()
    def step(tokens: Any = token) -> None:
        token.copy_(model(tokens, NO_MASK, None, cache, logits_to_keep=1).logits.argmax(-1))

    def read_prompt() -> None:
        cache.reset()
        step(prompt)

    if not is_captured:
        return Workload(step, steps=4, prepare=read_prompt)
    read_prompt()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return Workload(graph.replay, steps=4, prepare=read_prompt)


def training(model: Any, optimizer: Any, **inputs: object) -> Workload:
    def step() -> None:
        model(**inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return Workload(step, steps=1)


def qwen3_training(device: str) -> Workload:
    import torch

    model, tokens = qwen3(device).train(), torch.randint(1000, (1, 256)).to(device)
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return training(
        model, adamw, input_ids=tokens, labels=tokens, attention_mask=NO_MASK, use_cache=False
    )


def resnet50_training(device: str) -> Workload:
    import torch
    import transformers

    with torch.device(device):
        model: Any = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        )
    images, labels = torch.randn(8, 3, 224, 224).to(device), torch.randint(1000, (8,)).to(device)
    sgd = torch.optim.SGD(model.train().parameters(), lr=1e-3, momentum=0.9)
    return training(model, sgd, pixel_values=images, labels=labels)._replace(steps=2)


MODELS = {
    "Qwen3 decoding": qwen3_decoding,
    "Qwen3 training": qwen3_training,
    "ResNet-50 training": resnet50_training,
}
WORKLOADS: dict[str, Callable[[str], Workload]] = {
    name: functools.partial(tiny_op, statement) for name, statement in TINY_OPS.items()
}
WORKLOADS |= MODELS
# For ascend_graphs.py.
GRAPHS: dict[str, Callable[[str], Workload]] = {
    "Static decoding": qwen3_static_decoding,
    "Static decoding, captured": functools.partial(qwen3_static_decoding, is_captured=True),
}


class Side:
    """dipu or torch_npu, with one workload at a time."""

    def __init__(self, package: str) -> None:
        importlib.import_module(package)  # Before torch, so that dipu keeps torch_npu out.
        self.torch = importlib.import_module("torch")
        self.torch.set_num_threads(1)
        self.device = "cuda" if package == "torch_dipu" else "npu"
        self.runtime = getattr(self.torch, self.device)
        self.workload = Workload(lambda: None, steps=1)

    def load(self, name: str) -> None:
        self.workload = Workload(lambda: None, steps=1)
        if name in MODELS:
            gc.collect()
            self.runtime.empty_cache()
        self.torch.manual_seed(0)
        self.workload = (WORKLOADS | GRAPHS)[name](self.device)

    def seconds(self) -> float:
        """Of one step. It ends with a wait, which also empties torch_npu's queue of launches."""
        step, steps, prepare = self.workload
        prepare()
        self.runtime.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        self.runtime.synchronize()
        return (time.perf_counter() - start) / steps

    def launches(self) -> Counter[str]:
        """The aclnn ops of one step, which only the stand-in can tell."""
        controls = importlib.import_module("tests.vendors.ascend.controls")  # Hidden from mypy.
        self.workload.prepare()
        self.runtime.synchronize()
        with controls.logged_launches() as log:
            self.workload.step()
            self.runtime.synchronize()
        return Counter(line["op"] for line in log if "op" in line)


def serve(package: str, socket: str) -> None:
    """Calls the method of `Side` that each request names, until an empty one."""
    side, connection = Side(package), Connection(int(socket))
    while request := connection.recv():
        method, *arguments = request
        connection.send(getattr(side, method)(*arguments))


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))  # For the stand-in's controls.
    serve(*sys.argv[1:])
