"""Builds dipu, runs the programs under plain PyTorch and in both of dipu's ways, and reports."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
WORK = ROOT / "build" / "gpu_check"
FORMAT_VERSION = 1
BENCHMARK_SHARE = 0.3  # Of the time, which the programs must leave.
PLAIN, NATIVE, CONTRACT = "PyTorch", "dipu, native kernels", "dipu, vendor.h"
# What dipu prints at start-up. A run in which it did not take part would prove nothing.
SIGNS = {PLAIN: "", NATIVE: "serves the memory", CONTRACT: "using vendor cuda"}

NEED_TWO_DEVICES = {
    "core_activation_checkpoint",
    "core_data_parallel",
    "core_device_identity",
    "core_device_mismatch",
    "core_device_queries",
    "core_factories",
    "core_fork_spawn",
    "core_rng",
    "core_save_load",
    "core_threads",
    "dist_collectives",
    "dist_ddp",
    "dist_fsdp2",
    "eco_jit_script",
    "eco_transformers_generate",
    "memory_oom_recovery",
    "memory_stats_peak",
}


class Outcome(NamedTuple):
    verdict: str  # "ok", "FAILED", "TIMED OUT", or "skipped: " and why.
    output: str = ""
    errors: str = ""

    @property
    def is_bad(self):
        return self.verdict.isupper()

    def excerpt(self):
        lines = (self.output + self.errors).splitlines()[-25:]
        return "\n".join("    " + line[:200] for line in lines)


class Job(NamedTuple):
    name: str
    way: str
    arguments: list
    variables: dict
    skipped_because: str = ""


def python(arguments, deadline, cwd=None, **variables):
    """Ends the process and its children at the deadline. It inherits no dipu setting."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        return Outcome("TIMED OUT", "No time was left to start it.")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DIPU_", "DITORCH_"))}
    path = [str(WORK / "site"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = inherited | variables | {"PYTHONPATH": os.pathsep.join(path)}
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, name) for name in ("output", "errors")]
        with open(logs[0], "w") as output, open(logs[1], "w") as errors:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=cwd or folder,
                env=environment,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        try:
            verdict = "ok" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Outcome(verdict, *(log.read_text(errors="replace") for log in logs))


def build(deadline):
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--upgrade", "--quiet"]
    tools = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["-m", "pip", "install", *options, "--target", WORK / "site", ROOT]
    return python(command, deadline, PATH=tools)


def plan(card_count):
    with_dipu = {"DIPU_AUTOLOAD": "1", "DIPU_VENDOR": "cuda"}
    contract = with_dipu | {"DIPU_CUDA_NATIVE_KERNELS": "0", "DIPU_ON_FALLBACK": "silent"}
    if card_count == 1:
        contract["DIPU_CUDA_DEVICES_PER_CARD"] = "2"
    for module in ("reduce_overhead", "sharing", "native_checks"):
        arguments = ["-m", f"tests.vendors.cuda.{module}"]
        yield Job(module, PLAIN, arguments, {})
        yield Job(module, NATIVE, arguments, with_dipu)
    for algorithm in ("BF", "BS", "RAW"):
        chosen = with_dipu | {"DIPU_DEVICE_MEMCACHING_ALGORITHM": algorithm}
        yield Job(f"native_checks, {algorithm}", NATIVE, arguments, chosen)
    paged = with_dipu | {"DIPU_TORCH_ALLOCATOR_CONF": "expandable_segments:True"}
    for module in ("sharing", "native_checks"):
        yield Job(f"{module}, pages", NATIVE, ["-m", f"tests.vendors.cuda.{module}"], paged)
    for path in sorted((ROOT / "tests" / "programs").glob("*.py")):
        lack = "needs two cards" if card_count == 1 and path.stem in NEED_TWO_DEVICES else ""
        yield Job(path.stem, PLAIN, [path], {}, lack)
        yield Job(path.stem, NATIVE, [path], with_dipu, lack)
        yield Job(path.stem, CONTRACT, [path], contract)


def run_job(job, deadline):
    if job.skipped_because:
        return Outcome(f"skipped: {job.skipped_because}")
    outcome = python(job.arguments, deadline, OMP_NUM_THREADS="2", **job.variables)
    is_complete = outcome.output.splitlines()[-1:] == ["ok"]
    if outcome.verdict == "ok" and not (is_complete and SIGNS[job.way] in outcome.errors):
        outcome = outcome._replace(verdict="FAILED")
    print(f"{job.name} ({job.way}): {outcome.verdict}", file=sys.stderr, flush=True)
    return outcome


def check_programs(jobs, deadline):
    """Returns the report's section, and the failures that are dipu's."""
    with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)) as pool:
        outcomes = list(pool.map(lambda job: run_job(job, deadline), jobs))
    rows = {job.name: {} for job in jobs}
    for job, outcome in zip(jobs, outcomes, strict=True):
        rows[job.name][job.way] = outcome
    ways, absent = (PLAIN, NATIVE, CONTRACT), Outcome("")
    lines = ["## Programs", "", f"| Program | {' | '.join(ways)} |", "|---|---|---|---|"]
    details, failures = [], []
    for name, row in rows.items():
        lines.append(f"| {name} | {' | '.join(row.get(way, absent).verdict for way in ways)} |")
        for way, outcome in row.items():
            if outcome.is_bad:
                details += ["", f"### {name} ({way})", "", outcome.excerpt()]
            if outcome.is_bad and way != PLAIN and row.get(PLAIN, absent).verdict != "FAILED":
                failures.append(f"{name} ({way})")
    return lines + details, failures


def check_benchmarks(deadline):
    outcome = python([ROOT / "benchmarks" / "cuda_training.py"], deadline, DIPU_VENDOR="cuda")
    if not outcome.is_bad and SIGNS[NATIVE] not in outcome.errors:
        outcome = outcome._replace(verdict="FAILED")
    lines = ["## Training", "", outcome.output]
    if outcome.is_bad:
        lines += [f"It ended as {outcome.verdict}:", "", outcome._replace(output="").excerpt()]
    return lines, ["the training benchmark"] if outcome.is_bad else []


def check(options):
    """Returns the report's lines, and what failed."""
    seconds = options.minutes * 60
    deadline = time.monotonic() + seconds
    machine = python([Path(__file__).with_name("describe_machine.py")], deadline)
    if machine.is_bad:
        return [machine.excerpt()], ["importing PyTorch"]
    cards, versions = json.loads(machine.output.splitlines()[-1])
    lines = [f"{versions}. Cards: {', '.join(cards) or 'none'}.", ""]
    if not cards:
        return [*lines, machine._replace(output="").excerpt()], ["finding an NVIDIA card"]
    built = build(deadline)
    if built.is_bad:
        return [*lines, built.excerpt()], ["the build"]

    jobs = [job for job in plan(len(cards)) if options.only in job.name]
    section, failures = check_programs(jobs, deadline - BENCHMARK_SHARE * seconds)
    lines += section
    if options.only in "training":
        section, more = check_benchmarks(deadline)
        lines, failures = [*lines, "", *section], failures + more
    elif not jobs:
        failures.append(f"--only, which matches nothing with '{options.only}'")
    return lines, failures


def main():
    parser = argparse.ArgumentParser(prog="scripts/gpu_check", description=__doc__)
    parser.add_argument(
        "--report",
        type=lambda name: Path(name).expanduser(),
        default=WORK / "report.md",
        metavar="FILE",
    )
    parser.add_argument("--minutes", type=float, default=9.5, help="the time limit (default: 9.5)")
    parser.add_argument("--only", default="", help="only programs, or 'training', with this text")
    options = parser.parse_args()
    options.report.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    lines, failures = check(options)
    verdict = f"FAILED: {', '.join(failures)}" if failures else "Passed"
    ending = f"{verdict}, in {time.monotonic() - start:.0f} s."
    report = "\n".join([f"# dipu's GPU check, format {FORMAT_VERSION}", "", *lines, "", ending, ""])
    options.report.write_text(report, encoding="utf-8")
    print(report)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
