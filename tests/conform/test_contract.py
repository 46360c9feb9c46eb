"""The contract's checks pass the vendors that ship, and name the flaw of each broken one."""

import os
import re
import shlex
import subprocess

import pytest

from tests.conform.support import UNGUARDED_SIM, contract, failures_of, groups_passed, library_of
from tests.support.processes import ROOT, build_vendor
from tests.vendors.ascend import install as cann
from tests.vendors.cuda import set_ups as nvidia

EVERY_VENDORS = {"table", "devices", "memory", "pinned", "virtual_memory", "peers"}
SET_UPS = {
    "host": (dict, {"kernels", "memory_export", "monitor"}),
    "sim": (
        dict,
        {"streams", "rows", "kernels", "formats", "topology", "monitor", "checks", "graphs"},
    ),
    "cuda": (nvidia.variables, {"streams", "rows", "topology", "memory_export"}),
    "ascend": (cann.variables, {"streams", "rows", "topology", "collectives", "graphs"}),
}


@pytest.mark.parametrize("name", SET_UPS)
def test_vendor_that_ships_passes(name):
    variables, groups = SET_UPS[name]
    suite = contract(library_of(name), **variables())
    assert not failures_of(suite)
    assert groups_passed(suite) >= EVERY_VENDORS | groups
    assert not [line for line in suite.supervisor.output if "stand-in:" in line]


def test_missing_groups_are_absent_and_not_wrong():
    suite = contract(library_of("sim"), DIPU_SIM_GROUPS="none")
    assert groups_passed(suite) == {"table", "devices", "memory"}
    assert {result.status for result in suite.results} == {"passed", "absent"}


@pytest.mark.parametrize("groups", ["-pinned", "-streams"])
def test_each_group_is_checked_without_the_others(groups):
    suite = contract(library_of("sim"), ["streams", "peers"], DIPU_SIM_GROUPS=groups)
    assert not failures_of(suite)
    assert "peers" in groups_passed(suite)


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return build_vendor(tmp_path_factory.mktemp("broken"), source="broken")


@pytest.fixture(scope="module")
def with_collectives(tmp_path_factory):
    """The generated vendor, with the example's collectives."""
    folder = tmp_path_factory.mktemp("collectives")
    source = (ROOT / "torch_dipu/_cli/vendor_template/src/vendor.c").read_text(encoding="utf-8")
    source = source.replace("@CAPITALS@", "CHIP")
    added = (
        "extern const DipuCollectiveGroup collective_group; vendor.collectives = &collective_group;"
    )
    (folder / "vendor.c").write_text(source.replace("/* Optional groups go here. */", added))
    flags = ["-shared", "-fPIC", f"-I{ROOT}/dipu/include", "-o", folder / "base.so"]
    sources = ["-xc", folder / "vendor.c", "-xc", ROOT / "examples/vendor/collectives.c"]
    subprocess.run([*shlex.split(os.environ.get("CXX", "c++")), *flags, *sources], check=True)
    return folder / "base.so"


def flawed(broken, flaw, only, base=None, **options):
    base = base or library_of("host" if flaw == "shares_nothing" else "sim")
    return contract(broken, only, BROKEN_BASE=base, BROKEN_FLAW=flaw, **UNGUARDED_SIM, **options)


@pytest.mark.parametrize(
    ("flaw", "check", "status", "function", "rule"),
    [
        ("starts_thread", "table.starts_nothing", "wrong", "dipu_vendor_open", "No thread starts"),
        ("crashes_at_exit", "devices.finalize", "crashed", "finalize", "can then exit"),
        ("copies_backwards", "memory.round_trip", "wrong", "copy", "come back unchanged"),
        ("misaligns", "memory.alignment", "wrong", "allocate", "keeps the device's alignment"),
        ("drops_tail", "memory.unaligned_copy", "wrong", "copy", "takes any size"),
        ("overruns", "memory.guard_bytes", "wrong", "copy", "nothing outside its destination"),
        ("crashes", "memory.unaligned_copy", "crashed", "copy", "takes any size"),
        ("claims_host_access", "memory.host_addressable", "crashed", "device_info", "CPU can read"),
        ("hides_shortage", "memory.out_of_memory", "wrong", "allocate", "DIPU_OUT_OF_MEMORY"),
        ("keeps_quiet", "memory.out_of_memory", "wrong", "allocate", "writes the cause"),
        ("leaks", "memory.free", "wrong", "free", "allocated again"),
        ("has_current_device", "memory.threads", "wrong", "allocate", "no current device"),
        ("reads_millidegrees", "monitor.readings", "wrong", "monitor.read", "in its unit"),
        ("reads_mebibytes", "monitor.cards", "wrong", "monitor.read", "memory in bytes"),
        ("ignores_capacity", "monitor.processes", "wrong", "monitor.processes", "`capacity`"),
        ("fills_gaps", "rows.copy", "wrong", "rows.copy", "between them stay untouched"),
        ("finishes_early", "streams.finish", "wrong", "streams.stream_finish", "only once"),
        ("skips_waits", "streams.wait_event", "wrong", "streams.stream_wait_event", "Later work"),
        ("ignores_timeout", "streams.timeout", "wrong", "streams.stream_finish", "by its timeout"),
        ("counts_seconds", "streams.elapsed", "wrong", "streams.event_elapsed", "milliseconds"),
        ("launches_once", "graphs.launch", "wrong", "graphs.launch", "Each launch"),
        ("runs_captured_work", "graphs.capture", "wrong", "graphs.capture_begin", "does not run"),
        ("keeps_graphs", "graphs.destroy", "wrong", "graphs.destroy", "makes room"),
        ("shares_nothing", "memory_export.open", "wrong", "memory_export.open", "other's writes"),
    ],
)
def test_broken_vendor_fails_first_by_the_right_rule(broken, flaw, check, status, function, rule):
    group = check.partition(".")[0]
    first, *_ = failures_of(flawed(broken, flaw, [check if group == "streams" else group]))
    assert (first.name, first.status, first.function) == (check, status, function)
    assert rule in first.rule


def test_the_wrapper_itself_breaks_nothing(broken):
    checks = ["table", "memory", "rows", "streams.finish", "streams.wait_event", "streams.timeout"]
    assert not failures_of(flawed(broken, "none", checks))


def test_total_in_the_wrong_unit_is_shown(broken):
    (failure,) = failures_of(flawed(broken, "counts_mebibytes", ["memory.out_of_memory"]))
    assert re.search(r"total_memory is \d{3,6} bytes", failure.detail)


def test_checks_go_on_after_a_crash(broken):
    results = {each.name: each for each in flawed(broken, "crashes", ["memory"]).results}
    assert "Aborted" in results["memory.guard_bytes"].detail
    assert results["memory.threads"].status == "passed"


def test_function_that_hangs_is_named_and_waited_for_once(broken):
    checks = ["streams.fresh", "streams.elapsed", "rows"]
    *_, rows, hung, spared = flawed(broken, "hangs", checks, timeout=3).results
    assert (rows.status, hung.status, hung.function) == ("passed", "hung", "streams.event_finish")
    assert (spared.status, spared.detail) == ("untested", f"it needs {hung.function}, which hangs")


def test_nothing_is_tried_after_the_driver_crashes(broken):
    *_, crash, after = flawed(broken, "crashes_at_start", ["table.loads"]).results[:4]
    assert (crash.status, crash.function) == ("crashed", "device_count")
    assert (after.status, after.detail) == ("untested", "devices.count failed")


def test_collectives_are_checked_on_four_ranks(with_collectives):
    suite = contract(with_collectives, ["collectives"], DIPU_DEVICE_COUNT=5)
    assert {each.name for each in suite.results if each.status != "passed"} == {"collectives.order"}
    assert not failures_of(suite)


@pytest.mark.parametrize(
    ("flaw", "function", "status"),
    [("reduces_everywhere", "reduce", "wrong"), ("deadlocks", "exchange", "hung")],
)
def test_broken_collective_is_named(broken, with_collectives, flaw, function, status):
    name = f"collectives.{function}"
    (failure,) = failures_of(flawed(broken, flaw, [name], with_collectives, timeout=3))
    assert (failure.name, failure.function, failure.status) == (name, name, status)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("NO_COPY", "its table lacks copy"),
        ("HALF_GROUP", "memory_export group lacks allocate, open, close"),
        ("NEWER_MAJOR", "built for version 2 of vendor.h"),
    ],
)
def test_flawed_table_is_refused_by_name(flaw, cause, tmp_path):
    refusal, *rest = contract(build_vendor(tmp_path, flaw)).results
    assert (refusal.name, refusal.status) == ("table.loads", "wrong")
    assert cause in refusal.detail
    assert {result.status for result in rest} == {"untested"}
