"""`dipu info`: what `import torch_dipu` finds and chooses here, even when it fails."""

import argparse
import json
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch_dipu
from torch_dipu._cli import routes

_FORMAT_VERSION = 1


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("info", help="show the vendors, devices, CPUs and settings")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--op",
        metavar="NAME",
        help="show what runs for an op, and why: add, aten::add.Tensor or a pattern like '*pool*'",
    )
    form.add_argument("--ops", action="store_true", help="count the ops by what runs for them")
    for folder, holds in (("include", "dipu/vendor.h"), ("cmake", "dipuConfig.cmake")):
        meaning = f"print only the folder that holds {holds}"
        form.add_argument(
            f"--{folder}-dir", dest="folder", action="store_const", const=folder, help=meaning
        )
    parser.set_defaults(command=_info, refuse=parser.error)


def _info(options: argparse.Namespace) -> int:
    if options.folder:
        if options.json:
            options.refuse(f"argument --json: not allowed with argument --{options.folder}-dir")
        print(built_folder() / options.folder)
        return 0
    report = gather()
    lines = _lines(report)
    if options.ops or options.op is not None:
        report, lines = _routes_report(report, options.op)
    if text := json.dumps(report, indent=2) if options.json else "\n".join(lines):
        print(text)
    if report["error"] is None:
        return 0
    print(f"dipu: {report['error']}", file=sys.stderr)
    return 1


def _routes_report(found: dict[str, Any], op: str | None) -> tuple[dict[str, Any], Iterator[str]]:
    """The routes of `op`, or for None the counts, in place of what `gather` has found."""
    report = {key: found[key] for key in ("format_version", "dipu", "torch", "vendor", "error")}
    if report["error"] is not None:
        return report, iter(())
    try:
        if op is None:
            report["counts"] = routes.route_counts()
            return report, routes.count_lines(report["counts"])
        report["routes"] = routes.routes_named(op)
        return report, routes.route_lines(report["routes"])
    except ValueError as error:
        return report | {"error": str(error)}, iter(())


def built_folder() -> Path:
    """Where the binaries and the header are. Ends the command if they need a rebuild."""
    try:
        from torch_dipu._boot.extension import load_extension

        return load_extension()
    except ImportError as error:
        sys.exit(f"dipu: {error}")


def gather() -> dict[str, Any]:
    """Starts the device, if it can."""
    report: dict[str, Any] = {
        "format_version": _FORMAT_VERSION,
        "dipu": torch_dipu.__version__,
        "python": platform.python_version(),
        "torch": None,
        "vendor": None,
        "device_type": None,
        "vendors": [],
        "devices": [],
        "affinity": [],
        "settings": {},
        "vendor_settings": [],
        "error": None,
    }
    try:
        _investigate(report)
    except (ImportError, RuntimeError, ValueError) as error:
        report["error"] = str(error)
    return report


def _investigate(report: dict[str, Any]) -> None:
    """Fills in the report step by step, so that it keeps what was learnt before a failure."""
    import torch

    from torch_dipu._boot.extension import load_extension

    report["torch"] = torch.__version__
    load_extension()

    from torch_dipu import _C
    from torch_dipu._runtime.vendors import select_vendor
    from torch_dipu._startup import start

    selection = select_vendor()
    rows = _C.settings()
    report["settings"] = {
        row["name"]: {"value": row["value"], "is_set": row["is_set"]} for row in rows
    }
    if selection.chosen and selection.chosen.vendor:
        report["vendor_settings"] = [
            {"name": row["name"], "takes": row["type"], "description": row["meaning"]}
            for row in rows
            if row["name"] in selection.chosen.vendor.setting_names
        ]
    report["vendors"] = [
        {"name": c.name, "path": c.path, "chosen": c is selection.chosen, "reason": c.reason}
        for c in selection.candidates
    ]
    start(selection)

    from torch_dipu import dipu

    report["vendor"], report["device_type"] = _C.vendor().name, dipu.diputype
    for index in range(dipu.device_count()):
        properties = dipu.get_device_properties(index)
        report["devices"].append(
            {"index": index, "name": properties.name, "total_memory": properties.total_memory}
        )
        report["affinity"].append({"index": index, **_C.affinity_of(index)})


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"dipu {report['dipu']}, PyTorch {report['torch']}, Python {report['python']}"
    sections = {
        "Vendors": [
            f"{v['name']}: {'chosen' if v['chosen'] else 'not chosen'}; {v['reason']}"
            for v in report["vendors"]
        ],
        "Devices": [
            f"{report['device_type']}:{d['index']}  {d['name']}, "
            f"{d['total_memory'] / 2**30:.1f} GiB"
            for d in report["devices"]
        ],
        "CPU affinity": [_affinity_line(report["device_type"], a) for a in report["affinity"]],
        "Settings": [_setting_line(name, **state) for name, state in report["settings"].items()],
    }
    if report["vendor_settings"]:
        sections["What the chosen vendor's settings mean"] = [
            "{name} ({takes}): {description}".format(**row) for row in report["vendor_settings"]
        ]
    for title, lines in sections.items():
        yield f"\n{title}"
        yield from (f"  {line}" for line in lines or ["none"])


def _affinity_line(device_type: str, plan: dict[str, Any]) -> str:
    node = "no NUMA node" if plan["numa_node"] is None else f"NUMA node {plan['numa_node']}"
    return (
        f"{device_type}:{plan['index']}  physical device {plan['physical_index']}, {node}, "
        f"CPUs {plan['cpus']}; {'bound' if plan['binds'] else 'not bound: ' + plan['reason']}"
    )


def _setting_line(name: str, value: Any, is_set: bool) -> str:
    shown = "unset" if value is None else json.dumps(value)
    return f"{name} = {shown}" + ("" if is_set or value is None else " (default)")
