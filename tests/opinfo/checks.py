"""Run one call on the CPU and on the device, and record how they disagree."""

import re
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from tests.opinfo.comparison import Comparison, Copier, require
from tests.opinfo.judging import Judging
from tests.opinfo.predictions import Predictions
from tests.opinfo.report import Result
from torch_dipu._conform.compare import MismatchError
from torch_dipu._conform.trees import map_tensors, tensors_of

DEVICE = "cuda"
WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
# How CPU kernels say that they lack a dtype, which the device is free to have.
_LACKS_DTYPE = re.compile(r"not implemented for '|Unsupported dtype")


@dataclass(frozen=True)
class Call:
    """`function(*args, **kwargs)`, with the arguments on the CPU. A device name is replaced."""

    function: Callable
    args: tuple
    kwargs: dict = field(default_factory=dict)
    keeps_requires_grad: bool = False
    has_defined_values: bool = True  # Not so for `empty`.
    may_return_cpu_tensors: bool = False
    # The CPU lacks this dtype, so its reference is computed in a wider one.
    narrow_dtype: torch.dtype | None = None

    def run(self, device):
        """The result, and the tensor arguments as the call left them."""
        args, kwargs = Copier(device, self.keeps_requires_grad)((self.args, self.kwargs))
        return self.function(*args, **kwargs), tensors_of((args, kwargs))

    def map(self, function):
        args, kwargs = map_tensors(function, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def reference(self):
        if self.narrow_dtype is None:
            return self
        narrow, wide = self.narrow_dtype, WIDER[self.narrow_dtype]
        call = self.map(lambda tensor: tensor.to(wide) if tensor.dtype == narrow else tensor)
        kwargs = {name: wide if value is narrow else value for name, value in call.kwargs.items()}
        return replace(call, kwargs=kwargs)


def _cpu_generator_state():
    return torch.default_generator.get_state()


def _describe(error):
    return f"{type(error).__name__}: {str(error).strip().splitlines()[0:1]}"


class Checker:
    """Gathers the Result of one pair of op and dtype."""

    def __init__(self):
        self.result = Result()

    @contextmanager
    def recording(self, check, sample):
        """Turns an exception into a failure of `check`."""
        try:
            yield
        except Exception as error:
            is_mismatch = isinstance(error, MismatchError)
            text = str(error) if is_mismatch else traceback.format_exc(limit=-2)
            self.result.failures.append(f"[{check}] sample {sample}: {text.strip()}")

    def agree(self, check, sample, call, predicts=False):
        """Compares the device with the CPU. Returns the CPU's result, or None if it raised."""
        state = _cpu_generator_state()
        try:
            expected = call.reference().run("cpu")
        except Exception as error:
            with self.recording(check, sample):
                self._raise_alike(call, error)
            return None
        is_random = not torch.equal(state, _cpu_generator_state())
        self.result.comparisons += 1
        with self.recording(check, sample):
            actual = self._run_repeatably(call) if is_random else call.run(DEVICE)
            narrow = call.narrow_dtype
            comparison = Comparison(
                checks_values=call.has_defined_values and not is_random,
                narrowed=narrow and _narrowings(narrow),
            )
            try:
                comparison.trees(actual, expected)
            except MismatchError:
                if not any(each.dtype in WIDER for each in tensors_of(actual)):
                    raise
                # The CPU's 16-bit kernels are often the ones that are wrong.
                comparison.checks_values = False
                comparison.trees(actual, expected)
                self.judge(sample, lambda: call.run(DEVICE))
            if not call.may_return_cpu_tensors:
                strays = [tensor for tensor in tensors_of(actual[0]) if tensor.is_cpu]
                require(not strays, "a result is on the CPU")
            if predicts or comparison.strides_differ:
                self._check_predictions(call)
        return expected[0]

    def judge(self, sample, work):
        """Holds each op that `work` runs on the device against float64."""
        with self.recording("precision", sample), Judging() as judging:
            work()
        self.result.comparisons += judging.judged
        self.result.failures += [f"[precision] sample {sample}: {x}" for x in judging.failures]

    @staticmethod
    def _raise_alike(call, expected):
        try:
            call.run(DEVICE)
        except Exception as error:
            is_alike = isinstance(error, type(expected)) or isinstance(expected, type(error))
            require(is_alike, f"raised {_describe(error)}, not {_describe(expected)}")
        else:
            require(_LACKS_DTYPE.search(str(expected)), f"did not raise {_describe(expected)}")

    @staticmethod
    def _run_repeatably(call):
        state = _cpu_generator_state()
        runs = []
        for _ in range(2):
            torch.cuda.manual_seed(7)
            runs.append(call.run(DEVICE))
        require(torch.equal(state, _cpu_generator_state()), "drew from the CPU's generator")
        try:
            Comparison().trees(*runs)
        except MismatchError as error:
            raise MismatchError(f"one seed gave two results: {error}") from None
        return runs[0]

    def _check_predictions(self, call):
        args, kwargs = Copier(DEVICE, call.keeps_requires_grad)((call.args, call.kwargs))
        with Predictions() as predictions:
            call.function(*args, **kwargs)
        self.result.predictions += predictions.checked
        for fault, text in predictions.disagreements.items():
            self.result.mispredictions.setdefault(fault, text)

    def raises(self, sample, function, error_type, pattern):
        self.result.comparisons += 1
        with self.recording("errors", sample):
            try:
                function()
            except error_type as error:
                require(re.search(pattern, str(error)), f"raised {_describe(error)}, not {pattern}")
            else:
                raise MismatchError(f"did not raise {error_type.__name__}: {pattern}")


def _narrowings(narrow):
    if narrow == torch.bfloat16:
        return {torch.float32: narrow}
    return {torch.float32: torch.float16, torch.complex64: torch.complex32}


def in_channels_last(call):
    """The call with its images and volumes in channels-last order, or None if it has none."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}

    def is_image(tensor):
        return tensor.layout == torch.strided and tensor.dim() in formats

    def reorder(tensor):
        return tensor.to(memory_format=formats[tensor.dim()]) if is_image(tensor) else tensor

    return call.map(reorder) if any(map(is_image, tensors_of((call.args, call.kwargs)))) else None
