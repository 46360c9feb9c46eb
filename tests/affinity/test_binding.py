"""Real processes, bound to this machine's CPUs."""

import importlib
import json
import os
import re
import subprocess
import sys
import threading

import psutil
import pytest
import torch

from tests.affinity.in_the_child import cpus, print_reason, use
from tests.support.processes import build_vendor, dipu, forked_code
from tests.support.set_ups import (
    SIM,
)
from torch_dipu import _C

ALLOWED = set(psutil.Process().cpu_affinity())
pytestmark = pytest.mark.skipif(len(ALLOWED) < 2, reason="binding shows only with two CPUs")

SYSTEM = "/sys/devices/system"
PAIR = set(sorted(ALLOWED)[:2])
FIRST, SECOND = _C.plan_affinity(SYSTEM, PAIR, [-1, -1], 1, "")
HALVES = _C.plan_affinity(SYSTEM, ALLOWED, [-1, -1], 0, "")


def is_bound_to(wanted, by_using=0):
    def program():
        use(by_using)
        assert cpus() == wanted

    return program


def run(program, allowed=PAIR, **variables):
    """Runs it as `taskset` would, and with two devices and one CPU for each by default."""

    def under_taskset():
        os.sched_setaffinity(0, allowed)
        importlib.import_module("torch_dipu")
        program()

    return SIM.call(under_taskset, imports_dipu=False, **{"DIPU_CPU_AFFINITY": 1} | variables)


@pytest.mark.parametrize("vendor", ["sim", "host"])
def test_process_follows_its_choice_and_then_the_devices_that_it_has_used(vendor):
    def program():
        assert cpus() == PAIR
        torch.cuda.set_device(0)
        assert cpus() == FIRST
        torch.cuda.set_device(1)
        assert cpus() == SECOND
        with torch.cuda.device(0):
            assert cpus() == SECOND
        use(1)
        torch.cuda.set_device(0)
        assert cpus() == SECOND
        use(0)
        assert cpus() == FIRST | SECOND == PAIR

    notices = re.findall(
        r"is bound to CPUs \S+ for (.*)\.", run(program, DIPU_VENDOR=vendor).stderr
    )
    assert notices == ["device 0", "device 1", "devices 1, 0"]


def test_ranks_that_each_see_one_device_count_by_the_physical_one():
    run(is_bound_to(FIRST), CUDA_VISIBLE_DEVICES=0)
    run(is_bound_to(SECOND), CUDA_VISIBLE_DEVICES=1)


def test_vendor_says_which_device_the_driver_shows_and_may_fail_to(tmp_path):
    vendor = build_vendor(tmp_path, source="located")
    run(is_bound_to(SECOND), DIPU_VENDOR=vendor, LOCATED_INDEX=1)
    for index, cause in [(None, "the bus does not answer"), (2, "2 of 2, which cannot be")]:
        result = run(is_bound_to(FIRST), DIPU_VENDOR=vendor, LOCATED_INDEX=index)
        assert cause in result.stderr


def test_running_threads_follow_and_pytorch_has_no_more_threads_than_cores():
    def program():
        torch.set_num_threads(2)
        torch.ones(1 << 20).sum()
        done = threading.Event()
        threading.Thread(target=done.wait, daemon=True).start()
        before = psutil.Process().num_threads()
        chooser = threading.Thread(target=use, args=[1])
        chooser.start()
        chooser.join()
        assert before >= 3
        for thread in psutil.Process().threads():
            if thread.id != chooser.native_id:
                assert cpus(thread.id) == SECOND
        assert torch.get_num_threads() == 1

    run(program)


def test_dataloader_workers_follow_whenever_they_started():
    def program():
        def start_worker():
            return iter(
                torch.utils.data.DataLoader(
                    range(99), num_workers=1, multiprocessing_context="fork"
                )
            )

        early = start_worker()
        next(early)
        (worker,) = psutil.Process().children()
        assert cpus(worker.pid) == PAIR
        use(1)
        late = start_worker()
        next(late)
        assert [cpus(each.pid) for each in psutil.Process().children()] == [SECOND, SECOND]

    run(program)


@pytest.mark.slow
def test_a_child_of_a_bound_process_can_take_another_devices_cpus():
    def program():
        use(0)
        assert cpus() == FIRST
        child = "import os, torch, torch_dipu; torch.cuda.set_device(1); "
        subprocess.run([sys.executable, "-c", child + "print(os.sched_getaffinity(0))"])

    assert run(program).stdout == f"{SECOND}\n"


def test_binding_stays_inside_the_allowed_cpus():
    result = run(is_bound_to(SECOND), allowed=SECOND, DIPU_CPU_AFFINITY=64)
    assert "asks for 64 CPUs for each of 2 devices" in result.stderr


def test_cpus_that_the_program_chooses_after_the_import_are_the_allowed_ones():
    def program():
        os.sched_setaffinity(0, SECOND)
        use(0)
        assert cpus() == SECOND

    run(program)


def test_map_binds_a_single_process_and_is_cut_to_the_allowed_cpus():
    result = run(
        is_bound_to(SECOND),
        DIPU_CPU_AFFINITY=None,
        DIPU_CPU_AFFINITY_MAP=f"0:{min(SECOND)},16000;5:0",
    )
    assert "but this process may use only" in result.stderr
    assert "names device 5, but the machine has only 2" in result.stderr


def test_bad_map_stops_the_import():
    result = forked_code("import torch_dipu", check=False, DIPU_CPU_AFFINITY_MAP="0-3")
    assert result.stderr.splitlines()[-1].startswith("ValueError: DIPU_CPU_AFFINITY_MAP")


@pytest.mark.skipif(HALVES[0] == HALVES[1], reason="automatic mode needs two whole cores")
@pytest.mark.parametrize(
    "launcher", [{"LOCAL_WORLD_SIZE": 2}, {"SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}]
)
def test_automatic_mode_gives_a_rank_its_share(launcher):
    run(is_bound_to(HALVES[1], by_using=1), ALLOWED, DIPU_CPU_AFFINITY=None, **launcher)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({}, "runs alone"),
        ({"LOCAL_WORLD_SIZE": 1}, "runs alone"),
        ({"LOCAL_WORLD_SIZE": 2, "DIPU_VENDOR": "host"}, "the CPU itself"),
        ({"LOCAL_WORLD_SIZE": 2, "DIPU_CPU_AFFINITY": -1, "DIPU_CPU_AFFINITY_MAP": "1:0"}, "below"),
    ],
)
def test_process_keeps_its_cpus_and_threads(variables, reason):
    def program():
        torch.set_num_threads(2)
        torch.cuda.set_device(1)
        use(1)
        assert (cpus(), torch.get_num_threads()) == (ALLOWED, 2)
        print_reason(1)

    result = run(program, ALLOWED, **{"DIPU_CPU_AFFINITY": None} | variables)
    assert reason in result.stdout
    assert "is bound" not in result.stderr


def test_automatic_mode_leaves_a_launchers_binding():
    def program():
        use(1)
        print_reason(1)

    assert "already bound" in run(program, FIRST, DIPU_CPU_AFFINITY=0, LOCAL_WORLD_SIZE=2).stdout


def test_info_shows_the_plan():
    variables = {
        "DIPU_VENDOR": "sim",
        "DIPU_SIM_NUMA_NODES": "-1,0",
        "DIPU_CPU_AFFINITY_MAP": f"1:{min(SECOND)}",
        "CUDA_VISIBLE_DEVICES": "1,0",
    }

    def info(*options):
        return dipu("info", *options, fresh=False, **variables).stdout

    text = info()
    assert f"cuda:0  physical device 1, NUMA node 0, CPUs {min(SECOND)}; bound\n" in text
    assert re.search("cuda:1  physical device 0, no NUMA node, CPUs .*; not bound: a process", text)
    assert json.loads(info("--json"))["affinity"][0] == {
        "index": 0,
        "physical_index": 1,
        "numa_node": 0,
        "cpus": str(min(SECOND)),
        "binds": True,
        "reason": None,
    }
