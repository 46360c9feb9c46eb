"""Builds the stand-in for CANN, in a folder that looks like an install.

As a program, it prints the variables for a shell. Its arguments are the symbols to leave out:

    eval "$(python -m tests.vendors.ascend.install 'aclnnForeach*')"

The libraries read these at aclInit or later:

    STAND_IN_CHIP            What aclrtGetSocName gives. Ascend910B1. Empty: null.
    STAND_IN_DEVICES         2, before ASCEND_RT_VISIBLE_DEVICES.
    STAND_IN_MEMORY_MIB      4096, of each device.
    STAND_IN_PEERS           1. 0: no device can reach another.
    STAND_IN_VIRTUAL_MEMORY  1. 0: its calls answer "unsupported".
    STAND_IN_OLD_DRIVER      0. 1: mapped memory cannot be copied between cards.
    STAND_IN_ACL_MINOR       17, the second number of aclrtGetVersion.
    STAND_IN_CANN            9.1.0, the release that aclsysGetCANNVersion gives.
    STAND_IN_DELAY_US        100, the longest delay before queued work.
    STAND_IN_GRAPHS          No limit but that of streams. The most graphs that a device has.
    STAND_IN_HF32            0. 1: float32 products lose bits where cubeMathType allows that.
    STAND_IN_IDLE            0. 1: descriptors, aclnn ops, events and queued copies do nothing.
    STAND_IN_BINARIES        1. 0: no op has a kernel binary, as with another chip's package.
    STAND_IN_TIDY_EXIT       1. 0: a process may end with streams alive and devices set.
    STAND_IN_UNORDERED       0. 1: outside deterministic mode, some sums vary their order.

HCCL_BUFFSIZE, HCCL_CONNECT_TIMEOUT and HCCL_EXEC_TIMEOUT are as in HCCL.
"""

import fnmatch
import functools
import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.processes import ROOT
from tests.support.stand_ins import build_project

BUILD = ROOT / "build" / "stand-in-cann"
_SYMBOL = re.compile(rb"(?<=\0)(?:acl|Hccl)\w+(?=\0)")


@functools.cache
def _whole_home():
    build_project(ROOT / "tests" / "vendors" / "ascend", BUILD, "all")
    return BUILD / "cann"


def _hide(patterns, symbol):
    """A name that is spelled otherwise in the library's file is one that dlsym cannot find."""
    is_hidden = any(fnmatch.fnmatchcase(symbol[0].decode(), each) for each in patterns)
    return b"_" + symbol[0][1:] if is_hidden else symbol[0]


def home(without=()):
    """An ASCEND_HOME_PATH that lacks the symbols and libraries that match a shell pattern."""
    if not without:
        return _whole_home()
    libraries = sorted((_whole_home() / "lib64").iterdir())
    copies = BUILD / f"cann-{max(each.stat().st_mtime_ns for each in libraries)}"
    folder = copies / hashlib.sha256(repr(sorted(without)).encode()).hexdigest()[:12]
    if not folder.exists():
        for outdated in set(BUILD.glob("cann-*")) - {copies}:
            shutil.rmtree(outdated, ignore_errors=True)
        copies.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            draft = Path(scratch, "cann", "lib64")
            draft.mkdir(parents=True)
            for library in libraries:
                if not any(library.match(each) for each in without if each.startswith("lib")):
                    changed = _SYMBOL.sub(functools.partial(_hide, without), library.read_bytes())
                    (draft / library.name).write_bytes(changed)
            with suppress(OSError):  # Another process was faster.
                draft.parent.rename(folder)
    return folder


def _system_root(device_count, driver):
    root = BUILD / f"system-{device_count}-{driver}"
    version = root / "usr/local/Ascend/driver/version.info"
    if not version.exists():
        for folder in (root / "dev", version.parent):
            folder.mkdir(parents=True, exist_ok=True)
        for name in ["_manager", *range(device_count)]:
            (root / "dev" / f"davinci{name}").touch()
        draft = version.with_name(str(os.getpid()))
        draft.write_text(f"Version={driver}\n")
        draft.rename(version)
    return root


def variables(without=(), **settings):
    """What a process needs to run on the stand-in, with the driver's files to suit `settings`."""
    driver = "23.0.3" if int(settings.get("STAND_IN_OLD_DRIVER", 0)) else "24.1.rc3"
    return {
        "DIPU_VENDOR": "ascend",
        "ASCEND_HOME_PATH": str(home(without)),
        "DIPU_ASCEND_SYSTEM_ROOT": str(
            _system_root(int(settings.get("STAND_IN_DEVICES", 2)), driver)
        ),
    } | settings


if __name__ == "__main__":
    for name, value in variables(sys.argv[1:]).items():
        print(f"export {name}={shlex.quote(value)}")
