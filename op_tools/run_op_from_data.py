"""Reruns every captured call in a folder, and compares it with what was saved."""

import argparse
import importlib
import sys
from pathlib import Path

import torch

from op_tools._base.files import user_path
from op_tools._base.settings import current_settings
from op_tools._results.process import FINDINGS_STATUS, exit_status
from op_tools.op_runner import OpAccyChecker, OpRunner, OpRunnerHook, SyncExecuteTimer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="The exit status is 1 if a call could not be replayed, and 3 if one differs.",
    )
    add = parser.add_argument
    add("dir", type=user_path, help="a capture's input.pth, or a folder with any below it")
    add("--run_times", "--run-times", type=int, default=100, metavar="N", help="default: 100")
    add("--only_run_forward", "--only-run-forward", action="store_true", help="no backward")
    add("--sync_time_measure", "--sync-time-measure", action="store_true", help="time each run")
    add("--acc_check", "--acc-check", action="store_true", help="compare each run with the CPU")
    add("--device", help="where device tensors go (default: the current accelerator)")
    add("--module", action="append", default=[], help="import this, and allow its own functions")
    add("--plain", action="store_true", help="use plain PyTorch, without importing ditorch")
    add("--quiet", action="store_true", default=None, help="print no tables")
    return parser


def _rerun(folder: Path, options: argparse.Namespace, hooks: list[OpRunnerHook]) -> list[str]:
    runner = OpRunner(folder, device=options.device, modules=options.module)
    for hook in hooks:
        runner.add_hook(hook)
    differences: list[str] = []
    for _ in range(options.run_times):
        runner.run_forward()
        if not options.only_run_forward:
            runner.run_backward()
        differences = differences or runner.differences()
    return differences


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.run_times < 1:
        parser.error("--run_times must be 1 or more")
    is_file = options.dir.name == "input.pth" and options.dir.is_file()
    top = options.dir.parent if is_file else options.dir
    folders = sorted(path.parent for path in top.rglob("input.pth"))
    if not folders:
        parser.error(f"there is no input.pth in or below the folder {top}")
    if not options.plain:
        importlib.import_module("ditorch")
    sys.path.append("")  # Finds --module in the working directory, however this was started.
    try:
        current_settings()
        for module in options.module:
            importlib.import_module(module)
        torch.empty(0, device=options.device)
    except (ValueError, ImportError, RuntimeError, AssertionError) as error:
        parser.error(str(error))
    hooks: list[OpRunnerHook] = []
    if options.sync_time_measure:
        hooks.append(SyncExecuteTimer(quiet=options.quiet))
    if options.acc_check:
        hooks.append(OpAccyChecker(quiet=options.quiet))

    failed = differing = 0
    for folder in folders:
        try:
            differences = _rerun(folder, options, hooks)
        except Exception as error:  # The other calls are still worth rerunning.
            failed += 1
            print(f"{folder}: cannot be replayed: {error}", file=sys.stderr)
            continue
        differing += bool(differences)
        if differences:
            print(f"{folder}: differs from the saved run: {'; '.join(differences)}")
        elif not options.quiet:
            print(f"{folder}: replayed")
    print(f"Captures: {len(folders)}. Differ from the saved run: {differing}. Failed: {failed}.")
    return 1 if failed else FINDINGS_STATUS if differing else exit_status()


if __name__ == "__main__":
    sys.exit(main())
