"""The monitor group, over a stand-in for NVML."""

import ctypes
import json

import torch

from tests.conform.support import contract, failures_of, groups_passed, library_of
from tests.support.processes import ROOT
from tests.vendors.ascend.test_server import compile_library
from tests.vendors.cuda import set_ups


def build_nvml(folder):
    library = folder / "libnvidia-ml.so.1"
    compile_library(ROOT / "tests/vendors/cuda/nvml.c", library, f"-Wl,-soname,{library.name}")
    return library


def test_figures_are_those_of_the_card_that_the_device_is_on(tmp_path):
    def program(library):
        ctypes.CDLL(library)  # It is then found by its name.
        cuda = torch.cuda
        queries = [cuda.utilization, cuda.memory_usage, cuda.temperature, cuda.power_draw]
        figures = [query(0) for query in (*queries, cuda.clock_rate, cuda.device_memory_used)]
        lines = cuda.list_gpu_processes(0).splitlines()
        print(json.dumps([*figures, lines[0], len(lines), str(cuda.get_device_properties(0).uuid)]))

    printed = set_ups.THROUGH_VENDOR_H.call(program, str(build_nvml(tmp_path))).stdout
    uuid = "12345678-1234-1234-1234-123456789011"
    assert json.loads(printed) == [91, 31, 61, 250001, 1101, 6 << 30, "GPU:1", 42, uuid]


def test_group_keeps_the_contract(tmp_path):
    variables = set_ups.variables() | {"LD_LIBRARY_PATH": build_nvml(tmp_path).parent}
    suite = contract(library_of("cuda"), ["monitor"], **variables)
    assert not failures_of(suite)
    assert "monitor" in groups_passed(suite)
