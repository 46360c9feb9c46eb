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
_LONGEST_NAME = 32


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
        _write(folder, _files(name, built))
    except OSError as error:
        parser.exit(1, f"dipu: cannot write {folder}: {error.strerror}. Choose another DIR.\n")
    target = shlex.quote(os.path.join(".", folder) if folder.name else str(folder))
    print(f"Wrote {folder / 'src' / 'vendor.c'} and the project around it. Next:\n")
    print(f"    pip install {target}\n    dipu conform {name}")
    return 0


def _is_empty(folder: Path) -> bool:
    """A new repository counts as empty."""
    return folder.is_dir() and all(entry.name == ".git" for entry in folder.iterdir())


def _files(name: str, built: Path) -> dict[str, bytes]:
    package = "dipu_vendor_" + name.replace("-", "_")
    copied = [built / "include" / "dipu" / "vendor.h", *built.glob("examples/*.c")]
    files = {path.relative_to(built).as_posix(): path.read_bytes() for path in copied}
    for source in sorted([*_TEMPLATE.rglob("*.in"), *_TEMPLATE.rglob("*.c")]):
        place = source.relative_to(_TEMPLATE).as_posix().removesuffix(".in")
        text = source.read_bytes().replace(b"@NAME@", name.encode())
        text = text.replace(b"@CAPITALS@", name.upper().replace("-", "_").encode())
        place = place.replace("package/", f"python/{package}/")
        files[place] = text.replace(b"@PACKAGE@", package.encode())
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
