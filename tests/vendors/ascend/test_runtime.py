"""The `ascend` vendor's runtime over the stand-in, as programs see it."""

import pytest

from tests.support.processes import PROGRAMS, ROOT

# tests/long runs all of the programs.
PROGRAM_NAMES = [
    "core_convnet",
    "core_dataloader_pinned",
    "core_streams_events",
    "core_threads",
    "memory_oom_recovery",
    "memory_record_stream",
]
NO_LEAK = """
from tests.vendors.ascend.controls import live
assert (live()["descriptors"], live()["executors"]) == (0, 0), live()
"""
FIXED_SEGMENTS = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}


def run_tests(stand_in, path, *options, **variables):
    """Runs a module of tests in a child, where the stand-in's complaints are not captured."""
    arguments = [str(ROOT / "tests" / path), "--noconftest", "-oaddopts=", "-s", "--tb=short"]
    arguments += ["-ptorch_dipu", "-pno:cacheprovider", *options]
    stand_in(f"import pytest; assert pytest.main({arguments}) == 0{NO_LEAK}", **variables)


@pytest.mark.parametrize("name", PROGRAM_NAMES)
def test_program_runs(stand_in, name):
    path = str(PROGRAMS / f"{name}.py")
    code = f"import runpy, torch_dipu; runpy.run_path({path!r}, run_name='__main__'){NO_LEAK}"
    assert stand_in(code).stdout.splitlines()[-1] == "ok"


@pytest.mark.parametrize("variables", [{}, FIXED_SEGMENTS], ids=["pages", "segments"])
def test_threads_streams_and_events(stand_in, variables):
    run_tests(stand_in, "vendors/ascend/runtime_checks.py", **variables)


def test_copies_between_all_memories(stand_in):
    run_tests(stand_in, "vendors/sim/copies.py")


@pytest.mark.parametrize(
    ("variables", "is_direct"),
    [
        ({}, True),
        (FIXED_SEGMENTS, True),
        ({"STAND_IN_VIRTUAL_MEMORY": 0}, True),
        ({"STAND_IN_PEERS": 0}, False),
        ({"DIPU_FORCE_FALLBACK_ASCEND_P2P_COPY": 1}, False),
    ],
)
def test_peers_copy_directly_and_others_through_the_host(stand_in, variables, is_direct):
    code = f"""
        import torch, torch_dipu
        from tests.vendors.ascend.controls import counted_calls
        values = torch.arange(2**17 + 1, dtype=torch.int32)
        source = values.cuda()
        with counted_calls() as calls:
            there_and_back = source.to(1).to(0)
        assert torch.equal(there_and_back.cpu(), values)
        assert torch.equal(source[1:].to(1).cpu(), values[1:])
        assert torch.cuda.can_device_access_peer(0, 1) == {is_direct}
        assert calls["aclrtDeviceEnablePeerAccess"] == {2 * is_direct}
        assert calls["aclrtMemcpyAsync"] == {2 if is_direct else 4}
    """
    stand_in(code, **variables)


@pytest.mark.parametrize(
    ("without", "converter"),
    [
        ([], "aclnnNpuFormatCast"),
        (["aclnnNpuFormatCast*"], "aclopCompileAndExecute"),
        (["aclnnNpuFormatCast*", "libacl_op_compiler.so"], None),
    ],
)
def test_formats_are_converted_by_cann_or_on_the_host(stand_in, without, converter):
    code = f"""
        import torch, torch_dipu
        from tests.vendors.ascend.controls import counted_calls
        from torch_dipu._conform.tiles import TILES
        from tests.tiled.support import sample
        from torch_dipu.dipu.utils import get_native_storage
        for name in TILES:
            with counted_calls() as calls, torch_dipu.record_fallbacks() as on_host:
                values, tiled = sample(name)
                assert torch.equal(tiled.cpu(), values)
            assert torch.equal(get_native_storage(tiled).cpu(), TILES[name](values))
            assert calls[{converter!r}] == {2 if converter else 0}, (name, calls)
            assert on_host.total.calls == {0 if converter else 2}, (name, on_host)
    """
    stand_in(code, without=without)
    run_tests(stand_in, "tiled/casts.py", "-k", "bytes_agree or views", without=without)


@pytest.mark.parametrize("is_first", [True, False])
def test_cann_starts_at_first_use_and_is_finalised_by_who_started_it(stand_in, is_first):
    code = f"""
        from tests.vendors.ascend.controls import library
        library.stand_in_report_at_exit()
        import torch, torch_dipu
        assert torch.cuda.is_available() and not library.stand_in_is_initialized()
        assert {is_first} or library.aclInit(None) == 0
        x = torch.ones(4, device="cuda", requires_grad=True)
        assert not library.aclGetRecentErrMsg()
        event = torch.cuda.Stream(1).record_event()
        (x * x).to(1).sum().backward()
    """
    assert stand_in(code, finalizes=True).stdout == ("finalised\n" if is_first else "running\n")


def test_a_process_that_has_only_counted_can_fork_users_of_the_device(stand_in):
    code = """
        import os, torch, torch_dipu
        assert torch.cuda.device_count() == 2
        child = os.fork()
        if child != 0:
            assert os.waitpid(child, 0)[1] == 0
        print((torch.ones(1, device="cuda") + 1).item(), flush=True)
    """
    assert stand_in(code).stdout == "2.0\n2.0\n"
