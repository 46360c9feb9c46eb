"""Fork, spawn and exit."""

import atexit
import importlib
import os
import threading
from pathlib import Path

import pytest
import torch

from tests.support.processes import ROOT, python
from tests.support.set_ups import (
    HOST,
    slow,
)

SCENARIOS = ROOT / "tests" / "runtime" / "scenarios"


@pytest.mark.parametrize("mode", [{}, slow({"DIPU_MOCK_CUDA": "false"})], ids=["cuda", "dipu"])
def test_spawned_child_shares_memory(mode):
    result = python(SCENARIOS / "share_tensors.py", "shared", **mode)
    assert "Warning" not in result.stderr


@pytest.mark.slow
def test_without_memory_export_tensors_are_copied_with_one_warning(minimal_vendor):
    result = python(SCENARIOS / "share_tensors.py", "copied", DIPU_VENDOR=minimal_vendor)
    assert result.stderr.count("are sent as copies") == 1


def test_sending_a_tensor_waits_for_an_op_that_is_writing_it():
    """A queue sends from its own thread. Here the op stays in its kernel while that starts."""
    tensor = torch.zeros(4, device="cuda")
    sender = threading.Thread(target=tensor.untyped_storage()._share_cuda_)

    def write_late(on_cpu):
        sender.start()
        sender.join(0.2)  # Ends early only if the sender does not wait.
        on_cpu.add_(1)

    library = torch.library.Library("dipu_test", "FRAGMENT")
    library.define("write_late(Tensor(a!) x) -> ()")
    library.impl("write_late", write_late, "CPU")
    before = tensor.data_ptr()
    torch.ops.dipu_test.write_late(tensor)
    sender.join()
    assert tensor.data_ptr() != before
    assert tensor.tolist() == [1] * 4


def test_forked_child_is_refused_the_device_and_keeps_the_cpu():
    def program():
        kept = []
        library = torch.library.Library("cache", "DEF")
        library.define("fill(Tensor x) -> ()")
        library.impl("fill", lambda x: kept.append(x + 1), "CPU")

        inherited, pinned = torch.ones(1000, device="cuda"), torch.ones(3).pin_memory()
        stream, event = torch.cuda.Stream(), torch.cuda.Event()
        event.record()
        torch.ops.cache.fill(inherited)
        if os.fork() == 0:
            for use in (
                inherited.sum,
                inherited.cpu,
                pinned.cuda,
                stream.synchronize,
                lambda: inherited + inherited,
                lambda: torch.ones(1, device="cuda"),
                lambda: repr(inherited),
                lambda: torch.save(inherited, os.devnull),
                torch.cuda.current_device,
                torch.cuda.synchronize,
            ):
                with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked"):
                    use()
            assert not torch.cuda.is_initialized()
            assert pinned.sum() == 3 and kept[0].sum() == 2000
            assert torch.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3)).max() == 72
            del inherited, pinned, event, kept[:]
            raise SystemExit(0)
        assert os.wait()[1] == 0
        assert inherited.sum().item() == 1000

    HOST.call(program, finalizes=True)


def test_device_memory_is_on_huge_pages_and_kept_from_children():
    address = (tensor := torch.empty(1 << 24, device="cuda")).data_ptr() + tensor.nbytes // 2
    with open("/proc/self/smaps") as smaps:
        for line in smaps:
            field, *rest = line.split()
            if "-" in field:
                start, end = (int(bound, 16) for bound in field.split("-"))
            elif field == "VmFlags:" and start <= address < end:
                flags = rest
    assert "dc" in flags
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("this kernel has no transparent huge pages")
    assert "hg" in flags


def test_exit_with_live_tensors_streams_and_threads():
    def program():
        atexit.register(lambda: print(tensor.sum().item()))  # Runs after dipu's own hook.
        importlib.import_module("torch_dipu")

        tensor, pinned = torch.ones(5, device="cuda:1"), torch.ones(5).pin_memory()
        stream = torch.cuda.Stream()
        event = stream.record_event()
        tensor.record_stream(stream)
        ready = threading.Barrier(2)

        def idle():
            with torch.cuda.stream(torch.cuda.Stream()):
                held = torch.ones(5, device="cuda", requires_grad=True)
                held.sum().backward()
                ready.wait()
                threading.Event().wait()

        threading.Thread(target=idle, daemon=True).start()
        ready.wait()
        torch.set_default_device("cuda")
        return tensor, pinned, stream, event

    result = HOST.call(program, imports_dipu=False, finalizes=True)
    assert result.stdout == "5.0\n"
    assert [line for line in result.stderr.splitlines() if "using vendor" not in line] == []


def test_exit_waits_for_autograds_device_thread():
    """The thread is held inside a backward pass until exit has begun."""

    def program():
        atexit.register(lambda: print("released" if released else "still held"))
        importlib.import_module("torch_dipu")

        exiting, released = threading.Event(), []
        atexit.register(exiting.set)

        class Slow(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)

            @staticmethod
            def backward(ctx, gradient):
                started.set()
                exiting.wait()
                sum(range(10**7))
                released.append(True)
                return gradient

        started = threading.Event()
        loss = Slow.apply(torch.ones(2, device="cuda", requires_grad=True)).sum()
        threading.Thread(target=loss.backward, daemon=True).start()
        started.wait()

    assert (
        HOST.call(program, imports_dipu=False, finalizes=True, check=False).stdout == "released\n"
    )
