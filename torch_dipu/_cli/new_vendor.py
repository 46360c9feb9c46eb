"""`dipu new-vendor`: writes a vendor's project, which works as it is."""

import argparse
import contextlib
import functools
import os
import re
import shlex
from pathlib import Path
from typing import Any

from torch_dipu._cli.info import built_folder

_TEMPLATE = Path(__file__).resolve().parent / "vendor_template"
_KERNELS = _TEMPLATE / "kernels"
_LONGEST_NAME = 32
# What `--kernels` changes in the other files: a file, a text in it, and what follows that text.
_ADDED_FOR_KERNELS = [
    (
        "src/vendor.c",
        "/* Optional groups go here. */\n",
        "  extern const DipuKernelGroup kernel_group;\n  vendor.kernels = &kernel_group;\n",
    ),
    ("setup.py", "libraries=[", '"m"'),
    ("CMakeLists.txt", "PRIVATE dipu::vendor", " m"),
    (
        "README.md",
        "where dipu is not installed.\n",
        "\nThe rest of `src/` is the basic set of `include/dipu/basic_kernels.h`, from which dipu "
        "composes\nPyTorch's other ops on the device. `src/kernels.c` lists them. Each is a loop "
        "on the CPU, to be\nreplaced with the chip's call where it says `Driver:`.\n",
    ),
]


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "new-vendor",
        help="start the project of a new chip",
        description="Write a vendor in plain C, as a project that pip can install.",
    )
    parser.add_argument("name", metavar="NAME", help="what users will write in DIPU_VENDOR")
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", help="a new or empty folder (default: ./NAME)"
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="add the basic set of kernels as C loops, with which models stay on the device",
    )
    parser.set_defaults(command=functools.partial(_new_vendor, parser))


def _new_vendor(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    name = options.name
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z]([_-]?[a-z0-9])*", name):
        parser.error(
            f"{name!r} cannot name a vendor. It takes up to {_LONGEST_NAME} lower-case letters and "
            "digits, starting with a letter, with single - or _ between them, as in my-chip2."
        )
    folder = Path(os.path.expanduser(options.folder or name))
    try:
        if os.path.lexists(folder) and not _is_empty(folder):
            parser.error(f"{folder} is in the way. Give a new or empty folder as DIR.")
        built = built_folder()
        if (built / "vendors" / f"libdipu_{name}.so").exists():
            parser.error(f"dipu has a vendor named {name}, which yours would hide. Choose another.")
        files = _files(name, built)
        _write(folder, _with_kernels(files, built) if options.kernels else files)
    except OSError as error:
        parser.exit(1, f"dipu: cannot write {folder}: {error.strerror}. Choose another DIR.\n")
    target = shlex.quote(os.path.join(".", folder) if folder.name else str(folder))
    rest = ", the basic kernels and the project around them"
    rest = rest if options.kernels else " and the project around it"
    print(f"Wrote {folder / 'src' / 'vendor.c'}{rest}. Next:\n")
    print(f"    pip install {target}\n    dipu conform {name}")
    return 0


def _is_empty(folder: Path) -> bool:
    """A new repository counts as empty."""
    return folder.is_dir() and all(entry.name == ".git" for entry in folder.iterdir())


def _files(name: str, built: Path) -> dict[str, bytes]:
    package = "dipu_vendor_" + name.replace("-", "_")
    copied = [built / "include" / "dipu" / "vendor.h", *built.glob("examples/*.c")]
    files = {path.relative_to(built).as_posix(): path.read_bytes() for path in copied}
    for source in sorted([*_TEMPLATE.rglob("*.in"), *_TEMPLATE.glob("src/*.c")]):
        place = source.relative_to(_TEMPLATE).as_posix().removesuffix(".in")
        text = source.read_bytes().replace(b"@NAME@", name.encode())
        text = text.replace(b"@CAPITALS@", name.upper().replace("-", "_").encode())
        place = place.replace("package/", f"python/{package}/")
        files[place] = text.replace(b"@PACKAGE@", package.encode())
    return files


def _with_kernels(files: dict[str, bytes], built: Path) -> dict[str, bytes]:
    header = "include/dipu/basic_kernels.h"
    files = files | {header: (built / header).read_bytes()}
    files |= {f"src/{path.name}": path.read_bytes() for path in sorted(_KERNELS.glob("*.[ch]"))}
    for place, mark, addition in _ADDED_FOR_KERNELS:
        files[place] = files[place].replace(mark.encode(), (mark + addition).encode())
    return files


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """Overwrites nothing, and after a failure removes what it made."""
    with contextlib.ExitStack() as undo:
        for place, contents in files.items():
            path = folder / place
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(contents)
        undo.pop_all()
