"""Recording traces, and `dipu replay`."""

import gzip
import json
from xml.etree import ElementTree

from tests.processes import ROOT, dipu, python_code

MIB = 2**20
# Two gaps of 40 MiB, and then a block that fits neither.
FRAGMENTING = "".join(
    f"{line}\n"
    for line in (
        "# fragmenting",
        *(f"a {index} {size * MIB}" for index, size in enumerate((40, 2, 40, 2))),
        *("f 0", "f 2", f"a 0 {60 * MIB}", "f 0", "f 1", "f 3"),
    )
)


def rows_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_recorded_run_replays_with_the_same_peaks(tmp_path):
    code = """
        import torch, torch_dipu
        layer = torch.nn.Linear(1000, 1000).cuda()
        for rows in (10, 700, 30):
            layer(torch.ones(rows, 1000, device="cuda")).sum().backward()
        torch.ones(5, device="cuda:1")
        stats = torch.cuda.memory_stats()
        print(stats["requested_bytes.all.peak"], stats["reserved_bytes.all.peak"])
    """
    path = tmp_path / "run.trace.gz"
    peaks = python_code(code, DIPU_ALLOCATOR_TRACE=path, DIPU_DEVICE_MEMORY="1GiB").stdout.split()
    assert gzip.decompress(path.read_bytes()).startswith(
        b"# dipu trace version 1: cuda:0 of host\n"
    )
    (second_device,) = tmp_path.glob("run.*-1.trace.gz")
    assert gzip.decompress(second_device.read_bytes()).endswith(b"\na 0 20\nf 0\n")

    (row,) = rows_of(dipu("replay", path, "--algorithm=torch", "--device-memory=1GiB", "--json"))
    assert [row["peak_requested_bytes"], row["peak_reserved_bytes"]] == [int(n) for n in peaks]


def test_trace_file_that_cannot_be_written_is_named(tmp_path):
    code = "import torch, torch_dipu; torch.ones(1, device='cuda')"
    result = python_code(code, check=False, DIPU_ALLOCATOR_TRACE=tmp_path / "absent" / "run")
    assert "DIPU_ALLOCATOR_TRACE: cannot write" in result.stderr.splitlines()[-1]


def test_json_has_a_line_for_each_algorithm(tmp_path):
    (tmp_path / "plain").write_text(FRAGMENTING)
    rows = rows_of(dipu("replay", tmp_path / "plain", "--json"))
    fields = ("algorithm", "peak_reserved_bytes", "device_mallocs", "device_frees", "pages_moved")
    assert [[row[field] for field in fields] for row in rows] == [
        ["TORCH", 160 * MIB, 8, 0, 0],
        ["BF", 128 * MIB, 2, 0, 0],
        ["BS", 144 * MIB, 5, 0, 0],
        ["RAW", 84 * MIB, 5, 5, 0],
    ]
    assert {(row["trace"], row["peak_requested_bytes"]) for row in rows} == {("plain", 84 * MIB)}
    assert all(row["ns_per_call"] > 0 for row in rows)


def test_real_workload_fits_a_device_two_percent_above_its_peak():
    trace = ROOT / "benchmarks" / "traces" / "moe_infer.trace.gz"
    peak = 19_999_101_440
    size = f"--device-memory={peak * 102 // 100}"
    (row,) = rows_of(dipu("replay", trace, "--algorithm=TORCH", size, "--json"))
    assert row["peak_requested_bytes"] == peak
    assert row["pages_moved"] > 0


def test_bad_traces_are_named_and_the_rest_still_replay(tmp_path):
    files = {
        "malformed": b"# x\na 1 5\nf one\n",
        "cut.gz": gzip.compress(FRAGMENTING.encode())[:-9],
        "huge": f"a 1 {2**40}\nf 1\n".encode(),
        "good": b"\xef\xbb\xbfa 1 5\r\nf 1",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = dipu("replay", *files, "absent", "--algorithm=BS", "--json", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert [row["trace"] for row in rows_of(result)] == ["good"]
    malformed, cut, huge, absent = result.stderr.splitlines()
    assert malformed.startswith("dipu: malformed: line 3: expected")
    assert cut.startswith("dipu: cut.gz: Compressed file ended")
    assert huge.startswith("dipu: huge does not fit in 80.0 GiB under BS.")
    assert absent == "dipu: absent: No such file or directory"


def test_table_ends_with_a_recommendation_and_the_plot_keeps_names_as_text(tmp_path):
    name = r"$\oops$ <b>.trace"
    (tmp_path / name).write_text(FRAGMENTING)
    result = dipu("replay", name, "--plot=chart.svg", cwd=tmp_path)
    # RAW reserves less, but keeps calling the device.
    assert result.stdout.splitlines()[-2:] == [
        "Recommended settings, which reserve 1.524 times the peak requested:",
        "  DIPU_DEVICE_MEMCACHING_ALGORITHM=BF",
    ]
    assert ElementTree.parse(tmp_path / "chart.svg").getroot().tag.endswith("svg")
    assert r"$\oops$ &lt;b&gt;.trace" in (tmp_path / "chart.svg").read_text()


def test_bad_device_size_is_refused_with_an_example():
    result = dipu("replay", "any", "--device-memory=lots", check=False)
    assert result.returncode == 2
    assert "a size such as 40GiB" in result.stderr
