"""DIPU's base class and decorators for unit tests of a device."""

import contextlib
import itertools
import os
import random
import re
import subprocess
import sys
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import expecttest
import numpy as np
import torch
from torch import Tensor

import torch_dipu
from torch_dipu.testing._internal._differences import Rules, difference, outliers

__all__ = [
    "MatchSet",
    "TestCase",
    "cpu",
    "create_common_tensor",
    "dipu",
    "is_iterable",
    "iter_indices",
    "match_name",
    "merge_disabled_dict",
    "onlyOn",
    "prepare_match_set",
    "run_tests",
    "skipIfDevcieCountLessThan",
    "skipOn",
    "skipOnTorchVer",
]

cpu = "cpu"
dipu = torch.device("dipu")

_Decorator = Callable[[Any], Any]


def run_tests() -> None:
    unittest.main()


def _vendor_types(vendor: str | Iterable[str]) -> list[str]:
    return [vendor] if isinstance(vendor, str) else list(vendor)


def skipOn(vendor: str | Iterable[str], reason: str) -> _Decorator:
    """Takes values of `torch_dipu.vendor_type`, as `onlyOn` does."""
    ours = torch_dipu.vendor_type
    return unittest.skipIf(ours in _vendor_types(vendor), f"not on {ours}: {reason}")


def onlyOn(vendor: str | Iterable[str]) -> _Decorator:
    wanted = _vendor_types(vendor)
    return unittest.skipUnless(torch_dipu.vendor_type in wanted, f"needs {' or '.join(wanted)}")


def skipOnTorchVer(torchVer: int, reason: str = "") -> _Decorator:
    """Takes a number such as `torch_dipu.dipu.torch_ver_210`."""
    is_this = torch_dipu.dipu.get_dipu_torch_version() == torchVer
    return unittest.skipIf(is_this, reason or f"not on PyTorch {torch.__version__}")


def skipIfDevcieCountLessThan(number_of_devices_required: int) -> _Decorator:
    has_enough = torch_dipu.device_count() >= number_of_devices_required
    return unittest.skipUnless(has_enough, f"needs {number_of_devices_required} devices")


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: Any = None
) -> tuple[Tensor, Tensor]:
    """Uniform values on the CPU, and on `device`. `item` is a NumPy dtype, anything and a shape."""
    values = torch.from_numpy(np.random.uniform(minValue, maxValue, item[2]).astype(item[0]))
    return values, values.to(device)


def is_iterable(obj: Any) -> bool:
    return np.iterable(obj)


def iter_indices(tensor: Tensor) -> Iterable[Any]:
    """Numbers for one dimension, tuples for more, and nothing for none."""
    if tensor.dim() > 1:
        return itertools.product(*map(range, tensor.shape))
    return range(len(tensor) if tensor.dim() else 0)


def merge_disabled_dict(
    dict_self: dict[str, set[str]], dict_other: Mapping[str, set[str]]
) -> dict[str, set[str]]:
    """Adds each class's disabled tests to the first, and returns that."""
    for test_class, tests in dict_other.items():
        dict_self.setdefault(test_class, tests).update(tests)
    return dict_self


class MatchSet:
    """Names of tests, and regular expressions for how others begin."""

    def __init__(self, items: Iterable[str] = ()) -> None:
        self.exact: set[str] = set()
        self.regex: set[str] = set()
        for item in items:
            (self.exact if re.fullmatch(r"\w+", item) else self.regex).add(item)


def prepare_match_set(s: Mapping[str, Iterable[str]]) -> dict[str, MatchSet]:
    return {test_class: MatchSet(items) for test_class, items in s.items()}


def match_name(name: str, mset: MatchSet) -> bool:
    return name in mset.exact or any(re.match(pattern, name) for pattern in mset.regex)


@contextlib.contextmanager
def _all_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


class TestCase(expecttest.TestCase):
    """Its assertions take tensors on any device. Each test is seeded with `SEED`, or with 666."""

    precision = 1e-5
    exact_dtype = True
    maxDiff = None

    def __init__(self, method_name: str = "runTest", *, methodName: str | None = None) -> None:
        super().__init__(methodName or method_name)

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED") or 666)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)

    def _fail_for(self, cause: str, msg: Any) -> None:
        self.fail(f"{cause} : {msg}" if msg else cause)

    def _precision_and_message(self, prec: Any, msg: Any) -> tuple[float, Any]:
        """The third argument is a message in unittest, and may be one here too."""
        if isinstance(prec, str) and msg is None:
            prec, msg = None, prec
        return self.precision if prec is None else prec, msg

    def assertEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        msg: Any = None,
        allow_inf: bool | None = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Numbers may be `prec` apart, in containers too. NaNs are equal."""
        allowed, msg = self._precision_and_message(prec, msg)
        is_exact = self.exact_dtype if exact_dtype is None else exact_dtype
        if cause := difference(x, y, Rules(allowed, bool(allow_inf), is_exact)):
            self._fail_for(cause, msg)

    def assertNotEqual(  # type: ignore[override]
        self, x: Any, y: Any, prec: float | str | None = None, msg: Any = None
    ) -> None:
        allowed, msg = self._precision_and_message(prec, msg)
        if not difference(x, y, Rules(allowed, allows_inf=True, needs_same_dtype=False)):
            self._fail_for(f"{x!r} and {y!r} are equal to within {allowed}", msg)

    def assertAlmostEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: Any = None,
        delta: float | None = None,
        allow_inf: bool | None = None,
    ) -> None:
        self.assertEqual(x, y, 10.0**-places if places else delta, msg, allow_inf)

    def assertTensorsSlowEqual(
        self, x: Tensor, y: Tensor, prec: float | None = None, msg: Any = None
    ) -> None:
        self.assertEqual(x, y, prec, msg, exact_dtype=True)

    def assertRtolEqual(
        self, x: Any, y: Any, prec: float | None = None, prec16: float | None = None
    ) -> None:
        """For tensors or arrays. The limit is `prec` (1e-4), or for 16-bit floats `prec16` (1e-3).

        It bounds the absolute or else the relative errors, and also the share that may be larger.
        """
        first, second = (v if torch.is_tensor(v) else torch.from_numpy(np.array(v)) for v in (x, y))
        if first.dtype in (torch.float16, torch.bfloat16):
            limit = 1e-3 if prec16 is None else prec16
        else:
            limit = 1e-4 if prec is None else prec
        if cause := outliers(first, second, limit):
            self.fail(cause)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        if not any(item is obj for item in iterable):
            self.fail(f"No item is the very object {obj!r}")

    def assertWarns(self, call_fn: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Takes a function and a message, or unittest's arguments."""
        if isinstance(call_fn, type | tuple):
            return super().assertWarns(call_fn, *args, **kwargs)
        return self.assertWarnsRegex(call_fn, "", *args, **kwargs)

    def assertWarnsRegex(  # type: ignore[override]
        self, call_fn: Any, regex: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Takes a function, a regular expression and a message, or unittest's arguments."""
        if isinstance(call_fn, type | tuple):
            return super().assertWarnsRegex(call_fn, regex, *args, **kwargs)
        with _all_warnings() as caught:
            call_fn()
        texts = [str(warning.message) for warning in caught]
        if not any(re.search(regex, text) for text in texts):
            msg = args[0] if args else kwargs.get("msg")
            self._fail_for(f"No warning among {texts} matches {regex!r}", msg)
        return None

    def assertNotWarn(self, call_fn: Callable[[], object], msg: str = "") -> None:
        with _all_warnings() as caught:
            call_fn()
        if caught:
            self._fail_for(f"It warns: {caught[0].message}", msg)

    @contextlib.contextmanager
    def maybeWarnsRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """Fails if the block gives any other warning."""
        with _all_warnings() as caught:
            warnings.filterwarnings("ignore", regex, category)
            yield
        if caught:
            self.fail(f"Other warnings came: {[str(warning.message) for warning in caught]}")

    def assertExpected(self, text: str, subname: str | None = None) -> None:
        """Compares with `expect/<class>.<test>[-<subname>].expect`, beside the test's file."""
        name = f"{type(self).__name__}.{self._testMethodName}{f'-{subname}' if subname else ''}"
        folder = os.path.dirname(sys.modules[type(self).__module__].__file__ or "")
        with open(os.path.join(folder, "expect", f"{name}.expect"), encoding="utf-8") as file:
            self.assertMultiLineEqual(file.read(), text)

    def assertExpectedStripMangled(self, s: str, subname: str | None = None) -> None:
        self.assertExpected(re.sub(r"__torch__[^ ]+", "", s), subname)

    def assertExpectedRaises(
        self,
        exc_type: type[BaseException],
        call_fn: Callable[..., object],
        *args: Any,
        subname: str | None = None,
        **kwargs: Any,
    ) -> None:
        with self.assertRaises(exc_type) as raised:
            call_fn(*args, **kwargs)
        self.assertExpected(str(raised.exception), subname)

    def genSparseTensor(
        self,
        size: Sequence[int],
        sparse_dim: int,
        nnz: int,
        is_uncoalesced: bool,
        device: Any = "cpu",
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A random COO tensor with up to `nnz` places, and copies of its indices and values."""
        if nnz and 0 in size[:sparse_dim]:
            raise ValueError(f"A tensor of size {tuple(size)} has no place for {nnz} values.")
        repeats = 2 if is_uncoalesced else 1
        places = [[random.randrange(extent) for _ in range(nnz)] for extent in size[:sparse_dim]]
        indices = torch.tensor(places, dtype=torch.long).view(sparse_dim, nnz).repeat(1, repeats)
        values = torch.randn(nnz * repeats, *size[sparse_dim:])
        sparse = torch.sparse_coo_tensor(
            indices, values, tuple(size), device=device, check_invariants=True
        )
        sparse = sparse.clone() if is_uncoalesced else sparse.coalesce()
        return sparse, sparse._indices().clone(), sparse._values().clone()

    def safeCoalesce(self, t: Tensor) -> Tensor:
        """`t.coalesce()`, checked against the CPU's."""
        coalesced, expected = t.coalesce(), t.cpu().coalesce()
        self.assertTrue(coalesced.is_coalesced())
        self.assertEqual(coalesced._indices(), expected._indices())
        self.assertEqual(coalesced._values(), expected._values(), allow_inf=True)
        return coalesced

    def safeToDense(self, t: Tensor) -> Tensor:
        return self.safeCoalesce(t).to_dense()

    @staticmethod
    def runWithPytorchAPIUsageStderr(code: str) -> str:
        """What a Python that runs `code` writes to stderr, with PyTorch's log of API usage on."""
        environment = os.environ | {"PYTORCH_API_USAGE_STDERR": "1"}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr
