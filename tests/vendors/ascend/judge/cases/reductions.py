"""Reductions, scans, sorting and indexing."""

from operator import methodcaller

import torch
from torch.nn import functional

from tests.vendors.ascend.judge.case import case, flags, integers

BOX, M = (3, 4, 5), (4, 6)

for name in ("sum", "mean", "amax", "amin", "logsumexp"):
    case(name, methodcaller(name, (0, 2), keepdim=True), BOX)
    case(f"{name} of one dimension", methodcaller(name, 1), BOX)
for name in ("sum", "mean", "max", "argmax", "norm"):
    case(f"{name} of all", methodcaller(name), BOX)
for name in ("prod", "argmax", "argmin", "max", "min"):
    case(name, methodcaller(name, 1, keepdim=True), BOX)
    case(f"{name} of the last dimension", methodcaller(name, 2), BOX)
for name in ("any", "all"):
    case(name, methodcaller(name, 1, keepdim=True), flags(4, 2, 5))
    case(f"{name} of all", methodcaller(name), flags(4, 2, 5))
for name in ("std", "var", "std_mean", "var_mean"):
    reduce = getattr(torch, name)
    case(name, lambda x, reduce=reduce: reduce(x, (0, 2), correction=2, keepdim=True), BOX)
    case(f"{name} uncorrected", lambda x, reduce=reduce: reduce(x, 1, correction=0), BOX)
case("sum to float32", lambda x: x.sum(1, dtype=torch.float32), BOX, dtype=torch.bfloat16)
case("sum of flags", lambda x: x.sum(1), flags(*BOX))
case("vector_norm", lambda x: torch.linalg.vector_norm(x, 3, (0, 2), keepdim=True), BOX)
case("softmax", methodcaller("softmax", 1), BOX, grad=True)
case("log_softmax", methodcaller("log_softmax", 1), BOX, grad=True)
case("softmax to float32", lambda x: x.softmax(2, torch.float32), BOX, dtype=torch.bfloat16)
case("cumsum", methodcaller("cumsum", 1), BOX)
case("cumsum of flags", methodcaller("cumsum", 1), flags(*BOX))
case("sort", lambda x: x.sort(dim=1, descending=True), BOX)
case("sort stably", lambda x: x.sort(dim=0, stable=True), integers(3, 40, 2, dtype=torch.int32))
case("topk", lambda x: x.topk(3, dim=1), BOX)
case("topk smallest", lambda x: x.topk(3, dim=2, largest=False), BOX)


def places():
    """For the second dimension of M, with none twice in a row."""
    return torch.rand(4, 6).argsort(1)[:, :2].contiguous()


def written(x, index, values, accumulate=False):
    return x.index_put_(index, values, accumulate)


def with_columns_set(x, columns, values):
    x[:, columns] = values
    return x


ROWS, COLUMNS = torch.tensor([3, 0, 2]), torch.tensor([5, 1, 2])

case("cat", lambda x, y: torch.cat([x, y], 1), BOX, (3, 2, 5))
case("stack", lambda x, y: torch.stack([x, y], 1), M, M)
case("tril", methodcaller("tril", 1), M)
case("triu", methodcaller("triu", -2), M)
case("gather", lambda x, index: x.gather(1, index), M, places)
case("scatter", lambda x, index, y: x.scatter(1, index, y), M, places, (4, 2))
case("scatter a number", lambda x, index: x.scatter(1, index, 2.5), M, places)
case("scatter_add", lambda x, i, y: x.scatter_add(1, i, y), M, integers(6, 4, 9), (4, 9))
case("index_select", lambda x, index: x.index_select(1, index), M, COLUMNS)
case("index", lambda x, rows, columns: x[rows, columns], M, ROWS, COLUMNS)
case("index columns", lambda x, columns: x[:, columns], M, COLUMNS)
case("index_put", written, M, [ROWS, COLUMNS], (3,))
case("index_put adding", lambda *given: written(*given, True), M, [integers(4, 7)], (7, 6))
case("index_put columns", with_columns_set, M, COLUMNS, (4, 3))
case("embedding", functional.embedding, integers(4, 2, 5), M, grad=True)
case(
    "embedding with padding",
    lambda index, table: functional.embedding(index, table, 2, scale_grad_by_freq=True),
    integers(4, 3, 7),
    M,
    grad=True,
)
