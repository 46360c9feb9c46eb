"""How a case is written down and run.

    case("add", lambda x, y: x.add(y, alpha=0.5), (3, 4), (4,), grad=True)

A case should show a misread parameter, so its arguments differ from their defaults and from each
other, and its shapes are not square.
"""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from tests.vendors.ascend.judge import cases

# What a case can ask for, as arguments of install.py's `variables`.
SET_UPS = {
    "CANN 9.1": {},
    "CANN 8.0": {"STAND_IN_CANN": "8.0.RC3", "without": ("aclnnForeach*V2*",)},
    "compatible": {"TORCH_NPU_USE_COMPATIBLE_IMPL": "1"},  # torch_npu then keeps closer to CUDA.
}
_TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_CASES = {}


def uniform(low, high, *shape):
    return lambda: torch.empty(shape).uniform_(low, high)


def positive(*shape):
    return uniform(0.5, 3, *shape)


def integers(high, *shape, low=0, dtype=torch.int64):
    return lambda: torch.randint(low, high, shape, dtype=dtype)


def flags(*shape):
    return lambda: torch.rand(shape) < 0.5


def typed(dtype, *shape):
    """Floats of a 16-bit dtype, whatever the case's is."""
    return lambda: torch.randn(shape).to(dtype)


@dataclass(frozen=True)
class Case:
    """`function` runs on the CPU in float64, and on the device unless `npu` or `dipu` stands in.

    An input is a shape, for normal numbers; a tensor, or a function that draws one; or a list of
    those. `dtype` is what float32 inputs become. `grad` adds the gradients of all float inputs, or
    of those at the given places. `summary` reduces the results of random ops to what can be
    compared, on the CPU. `tolerance` is relative to the largest expected value.
    """

    name: str
    function: Callable
    inputs: tuple
    dtype: torch.dtype = torch.float32
    grad: bool | tuple = False
    npu: Callable | None = None
    dipu: Callable | None = None
    summary: Callable | None = None
    tolerance: float | None = None
    set_up: str = "CANN 9.1"

    def _draw(self, given, device):
        if isinstance(given, list):
            return [self._draw(each, device) for each in given]
        if isinstance(given, tuple):
            given = torch.randn(given)
        value = given() if callable(given) else given
        value = value.to(self.dtype) if value.dtype == torch.float32 else value
        is_widened = device == "cpu" and value.is_floating_point()
        return value.to(device, torch.float64 if is_widened else None, copy=True)

    def prepare(self, device):
        """Draws the inputs. Returns a function that computes the list of results from them."""
        torch.manual_seed(zlib.crc32(self.name.encode()))
        inputs = self._draw(list(self.inputs), device)
        places = range(len(inputs)) if self.grad is True else self.grad or ()
        leaves = tree_leaves([inputs[i] for i in places])
        leaves = [each.requires_grad_() for each in leaves if each.is_floating_point()]
        function = {"npu": self.npu, "cuda": self.dipu}.get(device) or self.function

        def compute():
            results = tree_leaves(function(*inputs))
            outputs = [each for each in results if each.requires_grad]
            if leaves:
                results += torch.autograd.grad(outputs, leaves, list(map(_weights_for, outputs)))
            return results

        return compute

    def on_cpu(self, results):
        results = [each.detach().cpu() for each in results]
        return tree_leaves(self.summary(*results)) if self.summary else results

    def disagreement(self, results, expected):
        """What is wrong with the results, or None."""
        if len(results) != len(expected):
            return f"{len(results)} results for {len(expected)}"
        for place, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            if result.shape != wanted.shape:
                return f"result {place} has the shape {result.shape}, not {wanted.shape}"
            if wanted.is_floating_point():
                tolerance = max(_TOLERANCES.get(each, 0) for each in (self.dtype, result.dtype))
                largest = wanted.nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0
                bound = (self.tolerance or tolerance) * largest
                is_right = torch.isclose(result.double(), wanted.double(), 0, bound, equal_nan=True)
            else:
                is_right = result == wanted
            if not is_right.all():
                first = result[~is_right][0].item(), wanted[~is_right][0].item()
                return "result {} has {} for {}".format(place, *first)
        return None


def _weights_for(output):
    """A gradient that every dtype holds exactly, and that reaches the device by a plain copy."""
    weights = torch.randint(-16, 17, output.shape, generator=torch.Generator().manual_seed(1))
    return ((weights + 0.5) / 8).to(output.dtype).to(output.device)


def case(name, function, *inputs, **options):
    assert name not in _CASES, f"Two cases are named {name}."
    _CASES[name] = Case(name, function, inputs, **options)
    assert _CASES[name].set_up in SET_UPS


def all_cases():
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    return _CASES
