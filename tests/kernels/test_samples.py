"""PyTorch's own samples for the ops that have kernels, against float64.

tests/opinfo has the same ops' error cases, other dtypes and gradients.
"""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.kernels.support import FLOATS, assert_as_close, routed
from tests.kernels.test_lists import CALLS
from tests.kernels.test_reductions import REDUCTIONS, SLACK
from tests.support.set_ups import HOST, under

NAMES = {*REDUCTIONS, "linalg.vector_norm", "norm", *(f"_foreach_{name}" for name, _ in CALLS)}
NAMES = NAMES - {"l1", "l2", "linf"} | {"_foreach_norm"}  # The three are orders of the norm.
# Importing PyTorch's test library changes global state, so these have a child to themselves.
pytestmark = [pytest.mark.slow, under(HOST.but("OpInfo"))]


def entries_of(name):
    from torch.testing._internal import common_methods_invocations as database

    kinds = ("unary", "binary", "pointwise", "other", "reduce")
    lists = [database.op_db, *(getattr(database, f"foreach_{kind}_op_db") for kind in kinds)]
    return [op for ops in lists for op in ops if op.name == name and op.variant_test_name != "nuc"]


def call(op, sample, convert):
    args, kwargs = tree_map_only(
        torch.Tensor, convert, ((sample.input, *sample.args), sample.kwargs)
    )
    return lambda: tree_leaves(op.op(*args, **kwargs))


def check_samples(op, dtype):
    options = {"num_input_tensors": [3], "same_size": True} if "foreach" in op.name else {}
    torch.manual_seed(0)
    checked = 0
    for sample in op.sample_inputs_func(op, "cpu", dtype, False, **options):
        sample.kwargs.pop("dtype", None)  # It would round the reference too.
        try:
            on_cpu = call(op, sample, lambda x: x)()
        except (RuntimeError, TypeError):
            continue
        got, launches = routed(call(op, sample, lambda x: x.cuda() if x.dtype == dtype else x))
        if {kind for kind, _ in launches} == {"kernel"}:
            exact = call(op, sample, lambda x: x.double() if x.dtype == dtype else x)()
            joined = [torch.cat([x.flatten() for x in each]) for each in (got, on_cpu, exact)]
            assert_as_close(*joined, SLACK.get(op.name, 0))
            checked += 1
    assert checked > 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", sorted(NAMES))
def test_samples_are_as_close_as_pytorchs(name, dtype):
    entries = entries_of(name)
    assert entries
    for op in entries:
        check_samples(op, dtype)
