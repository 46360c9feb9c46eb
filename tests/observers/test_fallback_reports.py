"""The report of fallbacks, DIPU_ON_FALLBACK and DIPU_DUMP_OP_ARGS.

No vendor here has a kernel for `lgamma` or `digamma`, so they stand for the ops that fall back.
"""

import re
import signal

import pytest
import torch

import torch_dipu
from tests.support.set_ups import HOST, SIM


def with_a_matrix(work, **variables):
    """Calls `work` with a matrix in a child, which is on `sim` by default."""
    return SIM.call(lambda: work(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).cuda()), **variables)


def lines_of(work, **variables):
    """What dipu prints after it has named the vendor."""
    return with_a_matrix(work, **variables).stderr.splitlines()[1:]


def test_block_counts_its_own_fallbacks_backward_included():
    x = torch.ones(4, device="cuda", requires_grad=True)
    x.lgamma()
    with torch_dipu.record_fallbacks() as outer:
        y = x.lgamma()
        with torch_dipu.record_fallbacks() as inner:
            y.backward(x.lgamma().detach())
    x.lgamma()
    assert (outer["aten::lgamma"].calls, inner["aten::lgamma"].calls) == (2, 1)
    assert inner["aten::digamma"][:2] == (1, 0)
    seconds = [cost.seconds for cost in outer.values()]
    assert seconds == sorted(seconds, reverse=True) and seconds[-1] > 0
    assert re.search(r"^aten::lgamma +2 +0 bytes +\d\.\d+$", str(outer), re.MULTILINE)


def test_views_copies_reads_and_failed_ops_are_not_counted():
    x = torch.ones(2, 2, device="cuda")
    with torch_dipu.record_fallbacks() as report:
        x.t().cpu(), x[0, 0].item()
        with pytest.raises(RuntimeError, match="out"):
            torch.lgamma(x, out=torch.empty(2, 2, dtype=torch.long, device="cuda"))
    assert (str(report), report.total) == ("No op fell back to the CPU.", (0, 0, 0))


def test_report_is_filled_when_the_block_raises():
    x = torch.ones(2, device="cuda")
    with pytest.raises(IndexError), torch_dipu.record_fallbacks() as report:
        x.lgamma()[2]
    assert list(report) == ["aten::lgamma"]


def test_report_of_the_process_needs_the_setting():
    with pytest.raises(RuntimeError, match="DIPU_ON_FALLBACK=REPORT"):
        torch_dipu.fallback_report()


def test_report_at_exit_has_calls_bytes_and_time(tmp_path):
    def program():
        x = torch.ones(1 << 18).cuda()
        x.lgamma(), x.lgamma(), x[:256].digamma_()
        assert torch_dipu.fallback_report().total[:2] == (3, (4 << 20) + 2048)

    table = SIM.call(program, cwd=tmp_path, finalizes=True, DIPU_ON_FALLBACK=" report ").stderr
    assert not list(tmp_path.iterdir())
    rows = re.findall(r"^(\S+) +(\d+) +(\S+ \S+) +\d+\.\d+$", table, re.MULTILINE)
    assert sorted(rows) == [
        ("Total", "3", "4.0 MiB"),
        ("aten::digamma_", "1", "2.0 KiB"),
        ("aten::lgamma", "2", "4.0 MiB"),
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_process_leaves_its_report_in_a_file(number, tmp_path):
    def program():
        x = torch.ones(256).cuda()
        x.lgamma(), x.digamma_(), x.lgamma()
        signal.raise_signal(number)

    variables = {"DIPU_VENDOR": "sim", "DIPU_ON_FALLBACK": "REPORT"}
    assert HOST.call(program, check=False, cwd=tmp_path, **variables).returncode == -number
    (path,) = tmp_path.glob("dipu_fallbacks_pid*.txt")
    header, *rows = path.read_text().splitlines()
    assert header.startswith("# dipu fallbacks version 1: calls, bytes moved, seconds, op")
    assert [(calls, moved, op) for calls, moved, _, op in map(str.split, rows)] == [
        ("2", "4096", "aten::lgamma"),
        ("1", "2048", "aten::digamma_"),
    ]


@pytest.mark.parametrize(
    ("variables", "is_noticed"),
    [
        ({}, True),
        ({"DIPU_ON_FALLBACK": "silent"}, False),
        ({"DIPU_VENDOR": "host"}, False),
        ({"DIPU_VENDOR": "host", "DIPU_ON_FALLBACK": "NOTICE"}, True),
        ({"DIPU_VENDOR": "host", "DIPU_DUMP_OP_ARGS": 0}, True),
        ({"DIPU_VENDOR": "host", "DIPU_DUMP_OP_ARGS": -1}, False),
    ],
)
def test_each_op_is_noticed_once_where_that_is_wanted(variables, is_noticed):
    lines = lines_of(lambda x: x.lgamma().digamma().lgamma(), **variables)
    noticed = [line.partition(" falls back to the CPU.")[0] for line in lines]
    assert noticed == (["dipu: aten::lgamma", "dipu: aten::digamma"] if is_noticed else [])


def test_the_default_leaves_no_hook_on_host():
    def work(x):
        x.lgamma()
        assert not torch_dipu._C.has_launch_hooks()

    assert lines_of(work, DIPU_VENDOR="host") == []


@pytest.mark.parametrize("vendor", ["host", "sim"])
def test_error_refuses_before_the_op_runs_and_the_program_goes_on(vendor):
    def work(x):
        try:
            x.lgamma_()
        except RuntimeError as error:
            print(error)
        assert x.t().cpu().tolist() == [[1, 3], [2, 4]] and x[1, 1].item() == 4

    message = with_a_matrix(work, DIPU_VENDOR=vendor, DIPU_ON_FALLBACK="ERROR").stdout
    assert re.match(f"aten::lgamma_ would fall back .*DIPU_ON_FALLBACK=ERROR.* {vendor} ", message)


def test_dump_at_level_1_names_each_launch():
    assert lines_of(lambda x: x.t().lgamma(), DIPU_DUMP_OP_ARGS=1) == [
        "dipu: copy aten::copy_ on device 0, stream 0",
        "dipu: fallback aten::lgamma on device 0, stream 0",
        "dipu: aten::lgamma falls back to the CPU.",
    ]


@pytest.mark.parametrize("vendor", ["host", "sim"])
@pytest.mark.parametrize(("level", "values"), [(2, ""), (3, " = [2, 4]")])
def test_dump_shows_arguments_and_then_values(vendor, level, values):
    def work(x):
        torch.polygamma(2, x[:, 1], out=x.new_empty(2))

    assert lines_of(work, DIPU_VENDOR=vendor, DIPU_DUMP_OP_ARGS=level)[-5:-1] == [
        "dipu: fallback aten::polygamma.out on device 0, stream 0",
        "  n: 2",
        f"  self: float32[2] on cuda:0, strides [2], offset 1{values}",
        "  out: float32[2] on cuda:0, strides [1], offset 0",
    ]


def test_dump_of_values_takes_any_tensor_and_changes_no_result():
    def work(x):
        tiled = torch_dipu.native_memory_format_cast(x, torch_dipu.NativeMemoryFormat.FRACTAL_NZ)
        assert tiled.tolist() == x.to_sparse().to_dense().tolist() == [[1, 2], [3, 4]]
        torch.cat([x[:0], x]), x.cfloat().sum(), (x > 2).any(), x.to(torch.float8_e5m2).cpu()
        torch.arange(100).cuda()
        torch.manual_seed(7)
        x.exponential_()

    text = "\n".join(lines_of(work, DIPU_DUMP_OP_ARGS=3))
    for expected in [
        "float32[2, 2] on cuda:0, FRACTAL_NZ = [1, 2, 3, 4]",
        "float32 on cuda:0, not strided",
        "tensors[0]: float32[0, 2] on cuda:0, strides [2, 1], offset 0 = []",
        "= [(1, 0), (2, 0), (3, 0), (4, 0)]",
        "= [0, 0, 1, 1]",
        " 62, 63, ...]",
        "random: seed 7, offset 0",
    ]:
        assert expected in text
