"""The `ascend` vendor's runtime over the stand-in, as programs see it."""

import importlib
import os
import runpy

import pytest
import torch

from tests.support.processes import PROGRAMS
from tests.support.set_ups import slow
from tests.vendors.ascend.controls import assert_nothing_leaks, counted_calls, library
from tests.vendors.ascend.set_ups import ASCEND, FIXED_SEGMENTS

# tests/long runs all of the programs.
PROGRAM_NAMES = [
    "core_convnet",
    "core_dataloader_pinned",
    "core_streams_events",
    "core_threads",
    "memory_oom_recovery",
    "memory_record_stream",
]


@pytest.mark.parametrize("name", [PROGRAM_NAMES[0], *map(slow, PROGRAM_NAMES[1:])])
def test_program_runs(name):
    def program():
        runpy.run_path(str(PROGRAMS / f"{name}.py"), run_name="__main__")
        assert_nothing_leaks()

    assert ASCEND.but(imports_dynamo=True).call(program).stdout.splitlines()[-1] == "ok"


@pytest.mark.fresh
@pytest.mark.parametrize(
    ("set_up", "is_direct"),
    [
        (ASCEND, True),
        (FIXED_SEGMENTS, True),
        (ASCEND.but(STAND_IN_VIRTUAL_MEMORY=0), True),
        (ASCEND.but(STAND_IN_PEERS=0), False),
        (ASCEND.but(DIPU_FORCE_FALLBACK_ASCEND_P2P_COPY=1), False),
    ],
)
def test_peers_copy_directly_and_others_through_the_host(is_direct):
    values = torch.arange(2**17 + 1, dtype=torch.int32)
    source = values.cuda()
    with counted_calls() as calls:
        there_and_back = source.to(1).to(0)
    assert torch.equal(there_and_back.cpu(), values)
    assert torch.equal(source[1:].to(1).cpu(), values[1:])
    assert torch.cuda.can_device_access_peer(0, 1) == is_direct
    assert calls["aclrtDeviceEnablePeerAccess"] == 2 * is_direct
    assert calls["aclrtMemcpyAsync"] == (2 if is_direct else 4)


@pytest.mark.parametrize("is_first", [True, False])
def test_cann_starts_at_first_use_and_is_finalised_by_who_started_it(is_first):
    def program():
        library.stand_in_report_at_exit()
        importlib.import_module("torch_dipu")

        assert torch.cuda.is_available() and not library.stand_in_is_initialized()
        assert is_first or library.aclInit(None) == 0
        x = torch.ones(4, device="cuda", requires_grad=True)
        assert not library.aclGetRecentErrMsg()
        event = torch.cuda.Stream(1).record_event()
        (x * x).to(1).sum().backward()
        return x, event

    assert ASCEND.call(program, finalizes=True, imports_dipu=False).stdout == (
        "finalised\n" if is_first else "running\n"
    )


def test_a_process_that_has_only_counted_can_fork_users_of_the_device():
    def program():
        assert torch.cuda.device_count() == 2
        child = os.fork()
        if child != 0:
            assert os.waitpid(child, 0)[1] == 0
        print((torch.ones(1, device="cuda") + 1).item(), flush=True)

    assert ASCEND.call(program).stdout == "2.0\n2.0\n"
