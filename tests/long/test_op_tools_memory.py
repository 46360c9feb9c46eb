"""A million calls under the op tools, with a finding in each step."""

import psutil
import torch

import op_tools
from tests.support.set_ups import (
    HOST,
)


def program():
    op_tools.OpCapture(max_capture_calls=10).start()
    for kind in ("AutoCompare", "Observe", "OverflowCheck", "TimeMeasure"):
        getattr(op_tools, f"Op{kind}")().start()
    x = torch.ones(2, device="cuda", requires_grad=True)
    whole = torch.ones(2, device="cuda", dtype=torch.int64)
    sizes = []
    for step in range(10_000):
        (x / 0).sum().backward()
        for _ in range(98):
            whole.neg()
        if step in (999, 9999):
            sizes.append(psutil.Process().memory_info().rss)
    print("sizes", *sizes, op_tools.results()["autocompare"].calls)


def test_memory_stays_flat_over_a_million_calls(tmp_path):
    text = HOST.call(program, cwd=tmp_path, OP_TOOLS_QUIET=1).stdout
    (line,) = [line for line in text.splitlines() if line.startswith("sizes")]
    early, late, calls = map(int, line.split()[1:])
    print(f"{early / 2**20:.1f} MiB after 100,000 calls, {late / 2**20:.1f} MiB after {calls}")
    assert calls >= 1_000_000
    assert late - early < 4 * 2**20
