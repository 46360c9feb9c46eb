"""Every case, by name. Only workers import this: PyTorch's test library changes global state."""

import logging
import random
import warnings
import zlib

import torch

import torch_dipu  # noqa: F401
from tests.opinfo import module_cases, op_cases, optimizer_cases, precision_cases
from tests.opinfo.checks import Checker

warnings.simplefilter("ignore")
logging.getLogger("torch._subclasses.fake_tensor").disabled = True  # It logs what it raises.
torch.set_num_threads(1)

_CHECKS = {
    f"{suite}/{name}/{str(dtype or 'any').removeprefix('torch.')}": check
    for source in (op_cases, module_cases, optimizer_cases, precision_cases)
    for suite, name, dtype, check in source.cases()
}


def names():
    return sorted(_CHECKS)


def run(name):
    seed = zlib.crc32(name.encode())
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed(seed)
    checker = Checker()
    with checker.recording("samples", "generation"):
        _CHECKS[name](checker)
    result = checker.result
    if not (result.comparisons or result.failures or result.may_be_empty):
        result.failures.append("[skipped] the CPU ran no sample, so nothing was compared")
    return result
