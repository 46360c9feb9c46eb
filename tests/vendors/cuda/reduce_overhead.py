"""For a real card: compiled graphs that branch, which takes a checkpoint of their pool."""

import torch
from torch._inductor import cudagraph_trees


def stem(x):
    return x.sin() * 2, x.cos() + 1


def left(x):
    return (x * x).sum(0)


def right(x):
    return x.exp().sum(1)


def main():
    compiled = {each: torch.compile(each, mode="reduce-overhead") for each in (stem, left, right)}
    for branch in [left] * 4 + [right] * 4 + [left]:
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.randn(512, 512, device="cuda")
        kept = compiled[stem](x)[0]
        result = compiled[branch](kept)
        torch.testing.assert_close(kept, stem(x)[0])
        torch.testing.assert_close(result, branch(kept), rtol=1e-4, atol=1e-3)
        del kept, result
    assert cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0


if __name__ == "__main__":
    main()
    print("ok")
