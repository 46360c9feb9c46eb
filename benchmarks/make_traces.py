"""Records more allocation traces like those in traces/, from models run on the meta device.

The allocators' rules were chosen on traces/, so these show whether the results carry over. Each
seed gives other batch shapes. No floating-point result is computed.
"""

import argparse
import gzip
import itertools
import random
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    """Logs each new storage that an operator returns, and its release."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.releases: dict[int, Callable[[], object]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_meta:
                self._note(tensor.untyped_storage())
        return result

    def _note(self, storage: torch.UntypedStorage) -> None:
        key = storage._cdata
        if key not in self.releases and storage.nbytes() > 0:
            name = len(self.lines)
            self.lines.append(f"a {name} {storage.nbytes()}")
            self.releases[key] = weakref.finalize(storage, self._release, key, name)

    def _release(self, key: int, name: int) -> None:
        del self.releases[key]
        self.lines.append(f"f {name}")


def train(model: nn.Module, batches: Iterable[torch.Tensor]) -> None:
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, foreach=True)
    for batch in batches:
        model(batch).float().logsumexp(-1).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def encoder_train(shapes: random.Random) -> None:
    """A 12-layer encoder trained on 16 sequences of 64 to 512 tokens, 12 steps"""
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(12)]
    model = nn.Sequential(nn.Embedding(30522, 1024), *layers, nn.Linear(1024, 30522))
    lengths = (shapes.randint(64, 512) for _ in range(12))
    train(model, (torch.zeros(16, length, dtype=torch.long) for length in lengths))


def multiscale_train(shapes: random.Random) -> None:
    """A convolutional network trained on 16 images of changing size, 30 steps"""
    layers: list[nn.Module] = []
    for narrow, wide in itertools.pairwise((3, 64, 128, 256, 512, 1024)):
        for width, stride in ((narrow, 2), (wide, 1), (wide, 1)):
            layers += [nn.Conv2d(width, wide, 3, stride, 1), nn.GroupNorm(32, wide), nn.SiLU()]
    sides = ((32 * shapes.randint(10, 28), 32 * shapes.randint(10, 28)) for _ in range(30))
    train(nn.Sequential(*layers), (torch.empty(16, 3, *side) for side in sides))


def batched_decode(shapes: random.Random) -> None:
    """Six batches decoded for 20 tokens by 16 layers, whose caches grow by concatenation"""
    layers = [(nn.Linear(4096, 3 * 4096), nn.Linear(4096, 4096)) for _ in range(16)]
    for _ in range(6):
        batch = shapes.randint(2, 16)
        states = torch.empty(batch, shapes.randint(100, 1000), 4096)
        caches = [[torch.empty(batch, 0, 4096)] * 2 for _ in layers]
        for _ in range(20):
            with torch.no_grad():
                for (project, mix), cache in zip(layers, caches, strict=True):
                    query, *new = project(states).chunk(3, -1)
                    cache[:] = [torch.cat(pair, 1) for pair in zip(cache, new, strict=True)]
                    states = states + mix((query @ cache[0].mT).softmax(-1) @ cache[1])
            states = states[:, -1:].clone()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for workload in (encoder_train, multiscale_train, batched_decode):
        with torch.device("meta"), Recorder() as recorder:
            workload(random.Random(options.seed))
        for release in list(recorder.releases.values()):
            release()
        text = "".join(f"{line}\n" for line in (f"# {workload.__doc__}", *recorder.lines))
        path = options.folder / f"{workload.__name__}_{options.seed}.trace.gz"
        path.write_bytes(gzip.compress(text.encode()))
        print(path, flush=True)


if __name__ == "__main__":
    main()
