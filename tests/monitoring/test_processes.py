"""How processes see each other, and `dipu smi`."""

import json
import os
import signal
import socket
from contextlib import contextmanager

import pytest
import torch

from tests.support.processes import dipu
from tests.support.set_ups import HOST, under
from torch_dipu._cli import smi
from torch_dipu._runtime import cards

MIB = 1 << 20
FAR_CARD = 7  # No other test uses it.
EIGHT = HOST.but("eight cards", DIPU_DEVICE_COUNT=8, DIPU_DEVICE_MEMORY="1GiB")


def hold_memory(folder):
    """Leaves a forked child behind, as a DataLoader does. The child waits for a pipe to close."""
    kept = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # noqa: F841
    if os.fork() == 0:
        (folder / "ready").write_text(str(os.getppid()))
        (folder / "end").read_text()
        os._exit(0)
    signal.pause()


@contextmanager
def other_process(folder):
    for name in ("ready", "end"):
        os.mkfifo(folder / name)
    process = EIGHT.start(hold_memory, folder, CUDA_VISIBLE_DEVICES=FAR_CARD)
    pid = int((folder / "ready").read_text())
    try:
        yield pid, process
    finally:
        (folder / "end").write_text("")
        process.finish(timeout=0.001)


def memory_of(pid):
    return [used for _, other, used in cards._C.announced_memory() if other == pid]


@under(EIGHT)
def test_other_process_is_seen_until_it_is_killed(tmp_path):
    with other_process(tmp_path) as (pid, process):
        assert memory_of(pid) == [100 * MIB]
        assert f"{pid} uses      100.000 MB" in torch.cuda.list_gpu_processes(FAR_CARD)
        assert torch.cuda.device_memory_used(FAR_CARD) >= 100 * MIB
        os.kill(pid, signal.SIGKILL)
        process.process.wait(60)
        assert memory_of(pid) == []


@pytest.mark.fresh
@under(*(EIGHT.but(DIPU_DEVICE_MEMCACHING_ALGORITHM=name) for name in ("TORCH", "BF", "RAW")))
def test_figure_follows_the_cache_with_one_socket():
    assert memory_of(os.getpid()) == []
    blocks = [torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")]
    descriptors = len(os.listdir("/proc/self/fd"))
    blocks += [torch.empty_like(blocks[0]) for _ in range(3)]
    assert memory_of(os.getpid()) == [torch.cuda.memory_reserved()]
    blocks.clear()
    torch.cuda.empty_cache()
    assert memory_of(os.getpid()) == [0]
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.parametrize(
    "rest", ["1/0/0", "1/0/0/x", "1/0/0/-5", "1/0/0/5/5", f"1/0/0/{2**62}", "4999999/0/0/5"]
)
def test_name_that_no_process_of_dipus_would_bind_is_passed_over(rest):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(f"\0dipu/1/host/{os.stat('/proc/self/ns/pid').st_ino}/{rest}")
        assert not {1, 4999999} & {each.pid for each in cards.processes(0)}


def test_smi_shows_cards_and_processes(tmp_path):
    with other_process(tmp_path) as (pid, _):
        report = json.loads(dipu("smi", "--json", fresh=False, DIPU_DEVICE_MEMORY="1GiB").stdout)
    assert (report["format_version"], report["vendor"]) == (1, "host")
    assert [card["total_memory"] for card in report["cards"]] == [1 << 30] * 2
    (row,) = [each for each in report["processes"] if each["pid"] == pid]
    assert (row["card"], row["used_memory"]) == (FAR_CARD, 100 * MIB)

    row["command"] = "python \x1b[2Jtrain.py\n" + "x" * 100
    heading, first, *_, last = smi._lines(report | {"processes": [row]})
    assert first.index(" / 1024 MiB") > heading.index("Memory")
    assert f"{pid}" in last and "100 MiB  python ?[2Jtrain.py?xx" in last and last.endswith("...")


@pytest.mark.parametrize("seconds", ["0", "nan", "soon"])
def test_smi_refuses_a_loop_that_is_no_time(seconds):
    result = dipu("smi", "--loop", seconds, check=False)
    assert result.returncode == 2 and "not a number of seconds" in result.stderr
