"""torch.profiler, NVTX and NativeProfile."""

import itertools
import json
import threading
import time

import pytest
import torch
from torch.cuda import nvtx
from torch.profiler import ProfilerActivity, profile, record_function, schedule

import torch_dipu
from tests.support.set_ups import (
    HOST,
    SIM,
    under,
)
from tests.vendors.sim.controls import held
from torch_dipu import _C

pytestmark = under(HOST, SIM)

BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]


def trace_of(profiler, folder):
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return json.loads((folder / "trace.json").read_text("utf-8"))["traceEvents"]


def of_kind(events, *kinds):
    return [each for each in events if each.get("cat") in kinds]


def test_trace_has_kernels_fallbacks_and_copies_in_their_lanes(tmp_path):
    x, side = torch.randn(64, 64), torch.cuda.Stream()
    with profile(activities=BOTH, profile_memory=True) as profiler:
        with record_function("block"):
            x = x.cuda()
            x.sum(0).sort()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(100):
                x.amax(0)
        x.to("cuda:1").sum().item()
        side.synchronize()
    events = trace_of(profiler, tmp_path)
    work = sorted(of_kind(events, "kernel", "gpu_memcpy"), key=lambda each: each["ts"])
    lanes = {}
    for each in work:
        lanes.setdefault((each["pid"], each["tid"]), []).append(each)
    vendor = _C.vendor().name
    assert {lane: [each["name"] for each in spans] for lane, spans in lanes.items()} == {
        (0, 0): [
            "Memcpy HtoD (Pageable -> Device)",
            f"{vendor} kernel: sum.dim_IntList",
            "CPU fallback: sort.stable",
            "Memcpy PtoP (Device -> Device)",
        ],
        (0, side.stream_id): [f"{vendor} kernel: amax"] * 100,
        (1, 0): [f"{vendor} kernel: sum", "Memcpy DtoH (Device -> Pageable)"],
    }
    assert lanes[0, 0][0]["args"]["bytes"] == x.nbytes
    for spans in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(spans))

    ops = {each["args"]["External id"]: each for each in of_kind(events, "cpu_op")}
    assert all(ops[each["args"]["External id"]]["ts"] <= each["ts"] + 100 for each in work)
    (block,) = of_kind(events, "gpu_user_annotation")
    first, last = lanes[0, 0][0], lanes[0, 0][2]
    assert block["dur"] == pytest.approx(last["ts"] + last["dur"] - first["ts"], abs=0.1)
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert names[0, side.stream_id].strip() == f"stream {side.stream_id}"
    assert any(e["name"] == "[memory]" and e["args"]["Bytes"] == x.nbytes for e in events)


def test_device_time_goes_to_the_op_that_launched_it_in_backward_too():
    x = torch.randn(8, 8, device="cuda", requires_grad=True)  # `host` takes it on any processor.
    with profile() as profiler:
        (x @ x).tanh().softmax(0).sum().backward()
    rows = {row.key: row for row in profiler.key_averages()}
    assert rows["aten::_softmax"].count == rows[f"{_C.vendor().name} kernel: _softmax"].count == 1
    products = rows["host kernel: mm" if _C.vendor().name == "host" else "CPU fallback: mm"]
    assert rows["aten::mm"].count == products.count == 3
    assert rows["aten::mm"].device_time_total == pytest.approx(products.device_time_total)
    assert rows["TanhBackward0"].device_time_total > 0


def test_schedules_toggles_and_graph_replays():
    x, graph, counts = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        x.sort()

    def sorts(profiler):
        return sum(each.name.startswith("CPU fallback: sort") for each in profiler.events())

    plan = schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=plan, on_trace_ready=lambda p: counts.append(sorts(p))) as profiler:
        for _ in range(9):
            graph.replay()
            profiler.step()
    assert counts == [2, 2]

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for is_on in (True, False, True):
            profiler.toggle_collection_dynamic(is_on, [ProfilerActivity.CUDA])
            x.sort()
    assert sorts(profiler) == 2
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        x.sort()
    assert sorts(profiler) == 0


def test_nvtx_ranges_are_in_the_trace(tmp_path):
    nvtx.range_push("from before")
    with profile(activities=BOTH) as profiler:
        with nvtx.range('é "quoted"\\\n{}', 7):
            torch.ones(1, device="cuda")
        nvtx.mark("mark")
        ender = threading.Thread(target=nvtx.range_end, args=[nvtx.range_start("across")])
        ender.start()
        ender.join()
        nvtx.range_pop()
    ranges = of_kind(trace_of(profiler, tmp_path), "cuda_runtime")
    assert {each["name"] for each in ranges} == {
        "from before",
        "&#233; 'quoted'/ 7",
        "mark",
        "across",
    }
    assert threading.get_native_id() not in {each["tid"] for each in ranges}
    assert "mark" in profiler.key_averages().table()
    with torch.autograd.profiler.emit_nvtx():
        assert torch.ones(1, device="cuda").item() == 1


def test_native_profile(tmp_path):
    native = torch_dipu.profiler.NativeProfile(tmp_path / "new" / "ü", record_shapes=True)
    for _ in range(2):
        with native:
            torch.ones(3, device="cuda").sum()
            with pytest.raises(RuntimeError, match="not reentrant"), native:
                pass
    assert len(list(native.trace_path.parent.iterdir())) == 2
    events = json.loads(native.trace_path.read_text("utf-8"))["traceEvents"]
    assert of_kind(events, "kernel")
    assert any(each["args"]["Input Dims"][0] == [3] for each in of_kind(events, "cpu_op"))
    with pytest.raises(FileExistsError), torch_dipu.profiler.NativeProfile(native.trace_path):
        pytest.fail("The work would be done and its trace lost.")


@under(SIM)
def test_device_time_is_the_streams_and_profiling_hides_no_race():
    x, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
    with torch.profiler.profile() as profiler, held(torch.cuda.current_stream()):
        x.amax(0)
        time.sleep(0.05)
    (kernel,) = (each for each in profiler.events() if each.name == "sim kernel: amax")
    assert kernel.time_range.elapsed_us() < 50_000

    with pytest.raises(RuntimeError, match="data race"), profile():  # noqa: PT012
        for _ in range(200):
            torch._foreach_mul_([x], 1)
        with torch.cuda.stream(side):
            x.amax(0)
