"""dipu's replacements, checked against the installed PyTorch."""

import functools
import json
import re
from collections import Counter
from pathlib import Path

import pytest
import torch

from tests.support.set_ups import HOST
from torch_dipu import _patches
from torch_dipu._patches import redirect
from torch_dipu._patches.replacement import THIS_WHEEL, primitives

REPLACEMENTS = [each for each in _patches.replacements() if THIS_WHEEL in each.wheels]
TORCH = Path(torch.__file__).parent
MAY_BE_REFUSED = re.compile(
    "(?i)blas|solver|tunableop|untuned|jiterator|_mutex"  # NVIDIA's libraries.
    "|checkpoint|checkpool|streamtopool"  # Inductor's trees of graphs.
    "|(get|custom|changecurrent|cudahost)allocator$"  # Allocator objects.
)


def primitives_of_this_pytorch():
    """Those that this build has, that any build declares, or that Python code calls."""
    stub = (TORCH / "_C" / "__init__.pyi").read_text(encoding="utf-8")
    names = set(re.findall(r"^def (_cuda_\w+)", stub, re.MULTILINE))
    for package in ("cuda", "backends", "nn/parallel", "multiprocessing"):
        for path in (TORCH / package).rglob("*.py"):
            names.update(re.findall(r"_C\.(_cuda_\w+)", path.read_text(encoding="utf-8")))
    return names | {name for name in dir(torch._C) if name.startswith("_cuda_")}


def test_every_primitive_is_supplied_or_refuses_clearly():
    ours = {each.target: each.value for each in REPLACEMENTS}
    refused = []
    for name in sorted(primitives_of_this_pytorch()):
        primitive = getattr(torch._C, name)
        if isinstance(primitive, type):
            continue  # Used in annotations, and made only by other primitives.
        assert primitive is ours[f"torch._C.{name}"]
        if getattr(primitive, "__module__", None) == "torch_dipu._patches.replacement":
            with pytest.raises(NotImplementedError, match=r"\w is not available on .*host: \w"):
                primitive()
            refused.append(name)
    assert "_cuda_getCurrentBlasHandle" in refused
    # A primitive that a release adds or renames is refused by default, and must be decided on.
    assert [name for name in refused if not MAY_BE_REFUSED.search(name)] == []


def test_no_target_is_replaced_twice_and_each_has_a_reason():
    assert [target for target, n in Counter(r.target for r in REPLACEMENTS).items() if n > 1] == []
    assert all(each.reason for each in REPLACEMENTS)


def test_every_target_is_one_that_pytorch_has():
    """A target that a release has renamed would otherwise be set, and never read."""
    # A primitive need not be there: they differ between builds, and the test above covers them.
    primitive = primitives(any=None)[0].reason
    others = [each for each in REPLACEMENTS + redirect.REPLACEMENTS if each.reason != primitive]
    targets = [each.target for each in others]

    def program():
        import torch._dynamo.device_interface

        def step(owner, name):
            return getattr(owner, name, ...)

        def exists(target):
            return functools.reduce(step, target.split(".")[1:], torch) is not ...

        print(json.dumps([target for target in targets if not exists(target)]))

    absent = json.loads(HOST.call(program, imports_dipu=False).stdout)
    expected = re.compile(
        r"torch\._C\._(cuda|nccl)_|.*\.(is_)?dipu$|torch\.cuda\._get_device_properties$"
        r"|.*\.(ProcessGroupNCCL|_hash_tensors)$"
    )
    if torch.__version__ < "2.13":
        absent = set(absent) - {"torch._C._accelerator_getAllocatorSettings"}
    assert [target for target in absent if not expected.match(target)] == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.cuda.CUDAGraph().raw_cuda_graph(),
        lambda: torch.cuda.current_blas_handle(),
        lambda: torch.cuda.tunable.enable(),
        lambda: torch.cuda.cudart().cudaDeviceReset(),
        lambda: torch.cuda.Event(interprocess=True).ipc_handle(),
    ],
)
def test_what_needs_nvidia_refuses(call):
    with pytest.raises(NotImplementedError, match="dipu"):
        call()


def test_questions_about_nvidias_libraries_have_answers():
    assert torch.backends.cuda.is_built()
    assert not torch.backends.cudnn.is_available()
    assert torch.cuda.get_arch_list() == ["sm_80"]
    with pytest.raises(torch.cuda.CudaError, match=r"out of memory \(2\)"):
        torch.cuda.check_error(2)
    torch.backends.cuda.cufft_plan_cache.clear()
    assert torch.backends.cuda.cufft_plan_cache.size == 0
    assert "dipu's vendor host" in torch.__config__.show()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True), torch.cuda.profiler.profile():
        assert torch.backends.cudnn.benchmark
    assert [torch.cuda.nvtx.range_push("a"), torch.cuda.nvtx.range_push("b")] == [0, 1]
    assert [torch.cuda.nvtx.range_pop() for _ in range(3)] == [1, 0, -1]


@pytest.mark.parametrize(("device", "index"), [(None, 1), (0, 0), ("cuda:0", 0)])
def test_dlpack_moves_a_tensor_to_the_device_that_is_named(device, index):
    moved = torch.from_dlpack(torch.ones(1, device="cuda:1"), device=device)
    assert moved.device == torch.device("cuda", index)


def test_cublas_workspaces_can_be_set_and_restored():
    default = torch._C._cuda_getCublasWorkspaceSize()
    torch._C._cuda_setCublasWorkspaceSize(4096)
    assert torch._C._cuda_getCublasWorkspaceSize() == 4096 != default
    torch._C._cuda_resetCublasWorkspaceSize()
    assert torch._C._cuda_getCublasWorkspaceSize() == default
