"""The `cuda` vendor through vendor.h alone, over the stand-in."""

import ctypes.util
import json

import pytest
import torch

from tests.support.processes import PROGRAMS, dipu, run_program
from tests.support.set_ups import slow, under
from tests.vendors.cuda.controls import contexts, held, library
from tests.vendors.cuda.set_ups import THROUGH_VENDOR_H as CUDA
from tests.vendors.cuda.sharing import share

# Between them, these call every function of the contract that a single process can.
PROGRAM_NAMES = [
    "core_dataloader_pinned",
    "core_device_queries",
    "core_streams_events",
    "memory_oom_recovery",
    "memory_stats_peak",
]


def info_with(**variables):
    return dipu("info", "--json", fresh=False, **CUDA.variables(**variables))


def lay_out_machine(root, numa_nodes=(), device_nodes=()):
    """Cards at the stand-in's bus ids, each with an audio function, and a network card."""
    functions = {"0000:00:01.0": ("0x15b3", "0x020000", 0)}
    for index, node in enumerate(numa_nodes):
        functions[f"0000:{index}b:00.0"] = ("0x10de", "0x030200", node)
        functions[f"0000:{index}b:00.1"] = ("0x10de", "0x040300", node)
    for name, facts in functions.items():
        folder = root / "sys/bus/pci/devices" / name
        folder.mkdir(parents=True)
        for file, text in zip(("vendor", "class", "numa_node"), facts, strict=True):
            (folder / file).write_text(f"{text}\n")
    (root / "dev").mkdir()
    for name in device_nodes:
        (root / "dev" / name).touch()
    return root


def cuda_in(info):
    return next(each for each in json.loads(info.stdout)["vendors"] if each["name"] == "cuda")


@pytest.mark.parametrize("name", [*map(slow, PROGRAM_NAMES[:-1]), PROGRAM_NAMES[-1]])
def test_program_runs(name):
    run_program(PROGRAMS / f"{name}.py", finalizes=False, **CUDA.variables())


@pytest.mark.parametrize(
    ("set_up", "are_peers"),
    [
        (CUDA, True),
        (CUDA.but(STAND_IN_VIRTUAL_MEMORY=0), True),
        (CUDA.but(STAND_IN_PEERS=0), False),
        (CUDA.but(DIPU_FORCE_FALLBACK_P2P_COPY=1), False),
        (CUDA.but(STAND_IN_CARDS=1, DIPU_CUDA_DEVICES_PER_CARD=2), True),
    ],
)
def test_copies_between_devices(are_peers):
    assert torch.cuda.device_count() == 2
    assert torch.cuda.can_device_access_peer(0, 1) == are_peers
    values = torch.arange(3 * 2**19)
    assert torch.equal(values.cuda(0).cuda(1).cpu(), values)
    assert torch.equal(values.repeat(2).cuda(1).cuda(0).cpu(), values.repeat(2))


@under(CUDA)
def test_rows_are_copied_within_and_beyond_the_largest_pitch():
    for width in (5000, 2**19):
        expected = torch.zeros(4, width)
        matrix = expected.cuda()
        matrix[:, 7:10] = expected[:, 7:10] = torch.arange(12.0).view(4, 3)
        assert torch.equal(matrix[:, 6:9].cpu(), expected[:, 6:9])
        assert torch.equal(matrix.cpu(), expected)


@under(CUDA)
def test_queued_work_waits_for_its_stream_and_a_blocking_copy_does_not():
    side, target = torch.cuda.Stream(), torch.zeros(4).cuda()
    source = torch.ones(4).pin_memory()
    with held(side):
        with torch.cuda.stream(side):
            target.copy_(source, non_blocking=True)
        done = side.record_event()
        assert not side.query() and not done.query()
        assert torch.arange(3).cuda().tolist() == [0, 1, 2]
    done.synchronize()
    assert target.tolist() == [1] * 4


@pytest.mark.fresh
@under(CUDA)
def test_tensor_is_shared_with_another_process():
    share(is_in_place=False)


@pytest.mark.fresh
@under(CUDA)
def test_driver_starts_at_first_use_and_the_threads_context_is_left_alone():
    assert not library.stand_in_is_initialized()
    assert torch.cuda.get_device_name(0) == "Stand-in 0" and contexts() == []
    with torch.cuda.device(1):
        assert torch.ones(2).pin_memory().cuda().tolist() == [1, 1]
    assert contexts() == [1] and library.stand_in_thread_card() == -1


@under(CUDA.but(DIPU_CUDA_DEVICES_PER_CARD=2))
def test_memory_comes_back_when_the_card_is_full():
    def block(mib, device):
        return torch.empty(mib * 2**20, dtype=torch.uint8, device=device)

    kept = block(600, 1)
    with pytest.raises(torch.OutOfMemoryError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        block(600, 0)
    del kept
    torch.cuda.empty_cache()
    block(1000, 0)
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info() == (2**30, 2**30)


@pytest.mark.fresh
@under(CUDA)
def test_sticky_error_loses_one_device():
    tensor = torch.ones(2).cuda()
    library.stand_in_poison(0)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"device is lost.*CUDA_ERROR_ILLEGAL_ADDRESS"):
            tensor.cpu()
    assert torch.ones(2).cuda(1).tolist() == [1, 1]


@pytest.mark.parametrize(("visible", "names"), [("2,1", ["Stand-in 2", "Stand-in 1"]), ("", [])])
def test_visible_devices_are_applied_once(visible, names):
    info = info_with(STAND_IN_CARDS=3, CUDA_VISIBLE_DEVICES=visible)
    assert [each["name"] for each in json.loads(info.stdout)["devices"]] == names


def test_card_is_located_among_the_hidden_ones(tmp_path):
    root = lay_out_machine(tmp_path, numa_nodes=[-1, -1, 0])
    info = info_with(STAND_IN_CARDS=3, CUDA_VISIBLE_DEVICES="2,0", DIPU_CUDA_SYSTEM_ROOT=root)
    places = [(a["physical_index"], a["numa_node"]) for a in json.loads(info.stdout)["affinity"]]
    assert places == [(2, 0), (0, None)]


@pytest.mark.parametrize(
    ("node", "version", "reason"),
    [
        ("nvidia3", 13000, "the first that is present"),
        ("nvidiactl", 13000, "there is no /dev/nvidia0"),
        ("nvidia0", 11080, "too old: it supports CUDA 11.8, and dipu needs 12.0"),
    ],
)
def test_info_says_why_the_card_is_or_is_not_used(tmp_path, node, version, reason):
    root = lay_out_machine(tmp_path, [0], [node])
    info = info_with(DIPU_VENDOR=None, DIPU_CUDA_SYSTEM_ROOT=root, STAND_IN_DRIVER_VERSION=version)
    assert reason in cuda_in(info)["reason"] and reason in info.stderr
    assert cuda_in(info)["chosen"] == (reason == "the first that is present")


@pytest.mark.parametrize("cards", [[], [0]])
def test_missing_driver_is_named_and_announced_where_there_is_a_card(tmp_path, cards):
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has NVIDIA's driver")
    root = lay_out_machine(tmp_path, cards)
    info = dipu("info", "--json", fresh=False, DIPU_VENDOR=None, DIPU_CUDA_SYSTEM_ROOT=root)
    assert "NVIDIA's driver is missing" in cuda_in(info)["reason"]
    assert ("not cuda: NVIDIA's driver is missing" in info.stderr) == bool(cards)
