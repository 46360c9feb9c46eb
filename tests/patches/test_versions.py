"""Version gates pass on every wheel, and CUDA sources fail at once."""

import sys

import pytest
import torch
import torch.cuda.jiterator
from torch.utils import cpp_extension

from tests.support.set_ups import HOST, REDIRECTED, SEPARATE, under
from torch_dipu._patches.replacement import THIS_WHEEL, Wheels

KERNEL = "__global__ void scale(float* x) {}"
on_the_cpu_wheel = pytest.mark.skipif(THIS_WHEEL is Wheels.CUDA, reason="needs the CPU wheel")


@under(HOST, REDIRECTED)
def test_version_gates_pass():
    major, minor = map(int, torch.version.cuda.split("."))
    assert major >= 12
    assert torch._C._cuda_getCompiledVersion() == 1000 * major + 10 * minor
    assert torch.backends.cudnn.version() >= 90000
    assert torch.backends.cusparselt.version() is torch.version.hip is None


@on_the_cpu_wheel
@under(SEPARATE)
def test_separate_mode_claims_no_version():
    assert torch.version.cuda is torch.backends.cudnn.version() is None


@pytest.mark.slow
def test_transformers_allows_tf32():
    from transformers.utils import is_torch_tf32_available

    assert is_torch_tf32_available()


@pytest.mark.slow
def test_hub_kernels_are_not_nvidias():
    pytest.importorskip("kernels", reason="Only newer releases of transformers bring it.")
    backends = sys.modules.get("kernels._internals.backends") or sys.modules["kernels.backends"]
    assert backends._select_backend(None).name == "cpu"


@on_the_cpu_wheel
def test_toolkit_is_not_offered_to_builds_against_the_cpu_wheel(tmp_path):
    def program():
        from torch.utils.cpp_extension import CUDA_HOME

        assert CUDA_HOME is None

    HOST.call(program, CUDA_HOME=str(tmp_path))


def test_cpp_extension_gets_no_cuda_libraries():
    extension = cpp_extension.CppExtension("plain", ["plain.cpp"])
    assert "torch_cpu" in extension.libraries
    assert [each for each in extension.libraries if "cuda" in each] == []


@pytest.mark.slow
def test_cpp_extension_builds(tmp_path):
    (tmp_path / "answer.cpp").write_text("int main() { return 0; }")
    program = cpp_extension.load(
        "answer",
        [str(tmp_path / "answer.cpp")],
        build_directory=str(tmp_path),
        is_python_module=False,
        is_standalone=True,
    )
    assert program == str(tmp_path / "answer") and (tmp_path / "answer").exists()


@pytest.mark.parametrize("caught", [RuntimeError, OSError])
@pytest.mark.parametrize(
    "build",
    [
        lambda folder: cpp_extension.load_inline("scale", "", KERNEL, build_directory=folder),
        lambda folder: cpp_extension.load("scale", ["a.cpp", "b.cu"], build_directory=folder),
        lambda folder: cpp_extension.load(name="scale", sources="b.cu", build_directory=folder),
        lambda folder: cpp_extension.load("scale", "a.cpp", with_cuda=True, build_directory=folder),
        lambda _: cpp_extension.CUDAExtension(name="scale", sources=["b.cu"]),
        lambda _: cpp_extension.CUDAExtension("scale", ["a.cpp"], libraries=["m"]),
        lambda _: cpp_extension.CppExtension("scale", ["b.cu"]),
        lambda _: torch.cuda._compile_kernel(KERNEL, "scale"),
        lambda _: torch.cuda.jiterator._create_jit_fn(
            "template <typename T> T scale(T x) { return x; }"
        )(torch.ones(1, device="cuda")),
    ],
)
def test_cuda_sources_fail_at_once_by_name(build, caught, tmp_path, monkeypatch):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    with pytest.raises(caught, match=r"'scale' is not available .*NVIDIA.*PyTorch's own ops"):
        build(str(tmp_path))
    assert not (tmp_path / "build.ninja").exists()
