"""Runs Huawei's real torch_npu over the stand-in for CANN.

`variables()` is the environment of a child process in which `import torch_npu` works, and whose
tensors then go to the device "npu". That process must not import dipu. As a program, this prints
the variables for a shell, and takes more of them as arguments:

    eval "$(python -m tests.vendors.ascend.with_torch_npu STAND_IN_IDLE=1 TASK_QUEUE_ENABLE=0)"

It takes the settings of install.py, such as STAND_IN_IDLE, and torch_npu's own. Without
TASK_QUEUE_ENABLE=0, torch_npu launches from a thread of its own, as it does by default on a chip.

torch_npu names far more of CANN than the stand-in models. The rest is generated into build/:

- A function that it only links against fails, as a broken rule does.
- `aclnnInplaceX` is the stand-in's `aclnnX` with the first argument as the output too, if dipu
  declares X. The log has `{"twin": "InplaceX"}` before the launch of X.
- Any other aclnn op does nothing, and leaves a line with no arguments in the log. So torch_npu
  takes the routes that it takes on a whole CANN, and its calls can be counted.
- With STAND_IN_IDLE=1, CANN's cache of executors has every call that torch_npu asks it for, so
  torch_npu makes no descriptors. That is its best case on a chip. STAND_IN_CACHE=0 is its worst.
"""

import functools
import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from tests.support.processes import ROOT
from tests.vendors.ascend import install

_DECLARATIONS = ROOT / "vendors" / "ascend" / "kernels" / "aclnn_ops.inc"
_EXECUTOR_CACHE = Path(__file__).with_name("executor_cache.c")
_PREAMBLE = "#include <stdint.h>\n#include <stdio.h>\nvoid stand_in_log(const char*);\n"
_C_TYPES = {"Dtype": "int32_t", "bool": "_Bool"}
_NOT_IN_CANN = {"TopkV2"}  # torch_npu prefers it, but Huawei's open sources have no such op.
_NOT_IN_CANN |= {"RotaryPositionEmbeddingV2"}  # As in CANN 8, so that it calls the first version.
_SILENT = {"aclAppLog", "MsprofRegisterCallback"}


def declared_ops():
    """The aclnn ops of dipu's kernels, each with the types of its parameters."""
    rows = re.findall(r"^DIPU_ACLNN\((.*?)\)", _DECLARATIONS.read_text(), re.MULTILINE | re.DOTALL)
    return {name: types for name, *types in (re.findall(r"\w+", row) for row in rows)}


@functools.cache
def wheel():
    """The folder with the unpacked wheel, which is downloaded the first time."""
    fetch = subprocess.run([ROOT / "scripts/fetch_torch_npu"], check=True, stdout=subprocess.PIPE)
    folder = ROOT / fetch.stdout.decode().strip()
    release = folder.name.rpartition("-")[2]
    if sys.version_info[:2] != (3, 11) or not torch.__version__.startswith(release):
        raise RuntimeError(f"torch-npu's wheel needs Python 3.11 and PyTorch {release}.")
    return folder


def _linked_function(name):
    complaint = f'fputs("stand-in: {name}: it is not modelled\\n", stderr); return 500000;'
    return f"int {name}() {{ {'return 0;' if name in _SILENT else complaint} }}"


def _logging(key, name):
    return rf'stand_in_log("{{\"{key}\": \"{name}\"}}");'


def _unmodelled_op(name):
    """torch_npu sets the workspace's size to 0 itself."""
    first_phase = f"int aclnn{name}GetWorkspaceSize() {{ return 0; }}"
    return f"{first_phase} int aclnn{name}() {{ {_logging('op', name)} return 0; }}"


def _in_place_twin(name, types):
    output = max(i for i, each in enumerate(types) if each == "Tensor")
    types = [_C_TYPES.get(each, "void*" if each[0].isupper() else each) for each in types]
    types += ["void*", "void*"]
    taken = ", ".join(f"{each} a{i}" for i, each in enumerate(types) if i != output)
    passed = ", ".join(f"a{0 if i == output else i}" for i in range(len(types)))
    launch = "(void* workspace, uint64_t bytes, void* executor, void* stream)"
    return f"""
        int aclnn{name}GetWorkspaceSize({", ".join(types)}), aclnn{name}{launch};
        int aclnnInplace{name}GetWorkspaceSize({taken}) {{
          return aclnn{name}GetWorkspaceSize({passed});
        }}
        int aclnnInplace{name}{launch} {{
          {_logging("twin", f"Inplace{name}")}
          return aclnn{name}(workspace, bytes, executor, stream);
        }}"""


def _sources():
    """By library. torch_npu looks in each only after the stand-in's, so those win."""
    library = wheel() / "torch_npu" / "lib" / "libtorch_npu.so"
    undefined = subprocess.check_output(["nm", "--dynamic", "--undefined-only", library], text=True)
    linked = re.findall(r" U ((?:acl|Hccl|Msprof|rt[A-Z])\w+)$", undefined, re.MULTILINE)
    named = re.findall(rb"aclnn([A-Za-z0-9]+?)GetWorkspaceSize", library.read_bytes())
    declared, ops = declared_ops(), []
    for name in sorted({each.decode() for each in named} - declared.keys() - _NOT_IN_CANN):
        twin = name.removeprefix("Inplace")
        ops.append(
            _in_place_twin(twin, declared[twin]) if twin in declared else _unmodelled_op(name)
        )
    return {
        "ge_runner": "\n".join(map(_linked_function, linked)),
        "graph": "",
        "acl_tdt_channel": "",
        "aclnn_math": "\n".join([_EXECUTOR_CACHE.read_text(), *ops]),
    }


@functools.cache
def _rest_of_cann():
    """A folder with the generated libraries, and with the folders that torch_npu looks for."""
    inputs = (Path(__file__), _DECLARATIONS, _EXECUTOR_CACHE)
    recipe = b"".join([wheel().name.encode(), *map(Path.read_bytes, inputs)])
    folder = install.BUILD / f"for-torch-npu-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not folder.exists():
        compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-shared", "-fPIC"]
        stand_in = [f"-L{install.home()}/lib64", "-Wl,--as-needed", "-lopapi"]
        with tempfile.TemporaryDirectory(dir=install.BUILD) as scratch:
            draft = Path(scratch, "libraries")
            draft.mkdir()
            for name, source in _sources().items():
                command = [*compiler, "-x", "c", "-", *stand_in, "-o", draft / f"lib{name}.so"]
                subprocess.run(command, input=_PREAMBLE + source, text=True, check=True)
            with suppress(OSError):  # Another process was faster.
                draft.rename(folder)
    return folder


def variables(without=(), **settings):
    """What a process needs to run torch_npu on the stand-in. `without` is as in install.py."""
    home = install.home(without)
    for name in ("runtime", "compiler", "opp"):
        (home / name).mkdir(exist_ok=True)

    def before(name, *folders):
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", home / "lib64", _rest_of_cann()),
        "PYTHONPATH": before("PYTHONPATH", wheel()),
        "STAND_IN_TIDY_EXIT": "0",  # It sets the device in each thread, and resets it once.
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    } | settings


if __name__ == "__main__":
    for name, value in variables(**dict(each.split("=", 1) for each in sys.argv[1:])).items():
        print(f"export {name}={shlex.quote(value)}")
