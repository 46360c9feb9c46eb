"""A Triton kernel among PyTorch's ops: memory, streams, graphs, the compiler and reports."""

import gc
import importlib.util
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_dipu
from tests.support.processes import PROGRAMS, run_program
from tests.support.set_ups import HOST, MINIMAL, REDIRECTED, SEPARATE, SIM, slow, under
from tests.triton.support import scale, scaled, tl, triton
from tests.vendors.cuda.set_ups import NATIVE


@triton.jit
def shift(source, target, step, COUNT: tl.constexpr):
    for i in range(COUNT):
        tl.store(target + i * step, tl.load(source + i * step) + 1)


@triton.jit
def patch_a_byte(words):
    tl.store(words.to(tl.pointer_type(tl.int8)) + 1, 7)
    tl.store(words + 1, tl.load(words))


@triton.jit
def note_address(table, x):
    tl.store(table, (x + 2).to(tl.int64))


@under(HOST, SIM, slow(MINIMAL), slow(REDIRECTED), slow(SEPARATE))
def test_arguments_alias_as_on_the_device():
    device = torch_dipu.dipu.diputype
    x = torch.zeros(4, 2, device=device)
    shift[(1,)](x[:, 1], x[1:, 1], 2, 3)
    assert x.tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]
    words = torch.tensor([0x01020304, 0], dtype=torch.int32, device=device)
    patch_a_byte[(1,)](words)
    assert words.tolist() == [0x01020704] * 2
    table = torch.zeros(1, dtype=torch.int64, device=device)
    note_address[(1,)](table, x[1])
    assert table.item() % 2**64 == x[2].data_ptr()


@under(SIM)
def test_only_what_is_touched_is_moved():
    cache = torch.ones(1 << 22, device="cuda")
    with torch_dipu.record_fallbacks() as report:
        scale[(1,)](cache[5000:], cache[-8:], 8, 2.0)
    assert report["triton::scale"][:2] == (1, 64)
    assert cache[-9:].tolist() == [1] + [2] * 8


@under(SIM)
def test_kernels_are_in_the_order_of_their_streams():
    """`sim` raises for a race, so this also shows that neither touches the other's half."""
    x, weights = torch.zeros(2, 8, device="cuda"), torch.ones(8, device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    for factor, (stream, half) in enumerate(zip(streams, x, strict=True), start=2):
        with torch.cuda.stream(stream):
            scale[(1,)](weights, half, 8, factor)
            half.add_(1)
            scale[(1,)](half, half, 8, 10)
    torch.cuda.synchronize()
    assert x.tolist() == [[30] * 8, [40] * 8]


@under(SIM)
@pytest.mark.fresh
def test_missing_wait_is_a_race():
    x = torch.ones(8, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        x.add_(1)
    with pytest.raises(RuntimeError, match=r"(?s)race.*triton::scale"):  # noqa: PT012
        scaled(x, 2)
        torch.cuda.synchronize()


@under(HOST, SIM)
@pytest.mark.parametrize(
    ("step", "words"), [(2, "at byte 16 of the tensor 'source'"), (-1, "at byte -4")]
)
def test_access_out_of_bounds_raises_and_changes_nothing(step, words):
    x, y = torch.ones(4, device="cuda"), torch.zeros(8, device="cuda")
    with pytest.raises(
        RuntimeError, match=rf"kernel shift.*test_launches.py:\d+: it reads.*{words}"
    ):
        shift[(1,)](x, y[2:], step, 3)
    with pytest.raises(RuntimeError, match="writes out of bounds"):
        shift[(1,)](y[2:], x, step, 3)
    assert x.tolist() == [1] * 4 and not y.any()


@triton.jit
def follow(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


@pytest.mark.parametrize("address", [0, 4096, -8])
def test_address_of_no_tensor_raises(address):
    with pytest.raises(RuntimeError, match="where the device has no tensor"):
        follow[(1,)](torch.tensor([address], device="cuda"))


@under(HOST, SIM)
def test_other_arguments():
    pinned, empty = torch.ones(8).pin_memory(), torch.empty(0, device="cuda")
    far = torch.zeros(8, device="cuda:1")
    scale[(1,)](pinned, far, 8, 3)
    scale[[1, 1]](far, target=pinned, count=8, factor=2, num_warps=2)
    assert pinned.tolist() == [6] * 8
    scale[(0,)](empty, empty, 0, 1)
    scale[(1,)](empty, empty, 0, 1)
    with pytest.raises(ValueError, match="'source' cannot be accessed from Triton"):
        scale[(1,)](torch.ones(8), far, 8, 1)


@under(HOST, SIM)
def test_graph_replays_the_kernel_and_then_lets_go():
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    pinned = torch.ones(8).pin_memory()
    with torch.cuda.graph(graph):
        y = scaled(x + 1, 2) + 1
        scale[(1,)](y, pinned, 8, 1)
    assert pinned.tolist() == [1] * 8
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == pinned.tolist() == [2 * value + 3] * 8
    kept = weakref.ref(pinned)
    del graph, pinned
    gc.collect()
    assert kept() is None


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scaled(x, 3)

    @staticmethod
    def backward(ctx, gradient):
        return scaled(gradient.contiguous(), 3)


@under(HOST, SIM)
def test_threads_and_autograd():
    def gradient(index):
        x = torch.full((64,), float(index), device=f"cuda:{index % 2}", requires_grad=True)
        return torch.autograd.grad(Tripled.apply(x).square().sum(), x)[0].unique().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradient, range(8))) == [18 * index for index in range(8)]


tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (4, 8)], key=[])(scale)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_compiled_functions(backend):
    @torch.library.triton_op(f"tests_{backend}::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        torch.library.wrap_triton(scale)[(2,)](x, y, x.numel(), 2)
        return y

    def function(x):
        y = torch.empty_like(x)
        tuned[lambda given: (16 // given["BLOCK"],)](Tripled.apply(x.sin()), y, 16, 5)
        return doubled(y) + scaled(x, 7)

    x = torch.arange(16.0, device="cuda")
    for each in (function, torch.compile(function, backend=backend, fullgraph=True)):
        torch.testing.assert_close(each(x), 30 * x.sin() + 7 * x)


@pytest.mark.slow
def test_dynamo_stays_out_of_the_interpreter():
    compiled = []

    @torch.compiler.disable(recursive=False)
    def untraced(x):
        y = torch.empty_like(x)
        scale.run(x, y, 8, 2, grid=(1,), warmup=False)
        return y

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    x = torch.ones(8, device="cuda")
    assert torch.compile(lambda x: untraced(x), backend=backend)(x).tolist() == [2] * 8
    assert compiled == []


@pytest.mark.slow
def test_probes_find_no_triton_to_compile_with():
    from transformers.quantizers import quantizer_mxfp4

    assert not torch.utils._triton.has_triton()
    assert not any(each.driver.is_active() for each in triton.backends.backends.values())
    assert not quantizer_mxfp4.is_triton_available("3.4.0")


def test_library_with_its_own_fallback_keeps_it(monkeypatch):
    monkeypatch.setattr(scale.fn, "__module__", "whisper.triton_ops")
    with pytest.raises(RuntimeError, match="other path"):
        scaled(torch.ones(1, device="cuda"), 1)


def run_twice():
    for _ in range(2):
        scaled(torch.empty(1, device="cuda"), 2)


@pytest.mark.slow
def test_kernels_are_reported_as_fallbacks():
    assert HOST.call(run_twice).stderr.count("slower than PyTorch's own ops") == 1
    assert "slower" not in HOST.call(run_twice, DIPU_ON_FALLBACK="SILENT").stderr
    report = SIM.call(run_twice, DIPU_ON_FALLBACK="REPORT").stderr
    assert ["triton::scale", "2"] in [line.split()[:2] for line in report.splitlines()]
    refusal = HOST.call(run_twice, check=False, DIPU_ON_FALLBACK="ERROR").stderr
    assert "triton::scale would fall back" in refusal


@pytest.mark.slow
def test_kernel_may_be_defined_before_dipu_is_imported():
    def program():
        from tests.triton.support import scaled

        assert "torch_dipu" not in sys.modules
        importlib.import_module("torch_dipu")
        assert scaled(torch.ones(1, device="cuda"), 2).item() == 2

    HOST.call(program, imports_dipu=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables", [{"DIPU_VENDOR": "host"}, {"DIPU_VENDOR": "sim"}], ids=["host", "sim"]
)
def test_program_passes(variables):
    run_program(PROGRAMS / "libs_triton.py", **variables)


@under(NATIVE)
def test_real_triton_is_left_alone():
    assert not hasattr(triton.JITFunction.run, "__wrapped__")


def test_missing_triton_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "triton")
    monkeypatch.setattr(sys, "path", [])
    assert importlib.util.find_spec("triton") is None
    with pytest.raises(ModuleNotFoundError, match="pip install triton") as caught:
        importlib.import_module("triton")
    assert caught.value.name == "triton"
