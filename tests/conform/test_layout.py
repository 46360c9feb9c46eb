"""Pins vendor.h. Binaries that were built against it must keep working, so lines are only added."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.support.processes import ROOT

HEADER = ROOT / "dipu" / "include" / "dipu" / "vendor.h"
PINNED = Path(__file__).with_name("vendor_layout.txt")
PRELUDE = """
#include <cxxabi.h>
#include <stdio.h>
#include <typeinfo>
#include "dipu/vendor.h"
#define TYPE(x) abi::__cxa_demangle(typeid(decltype(x)).name(), nullptr, nullptr, nullptr)
#define FIELD(s, f) printf("%s.%s at %zu: %s\\n", #s, #f, offsetof(s, f), TYPE(s::f));
#define SIZE(s) printf("%s has %zu bytes\\n", #s, sizeof(s));
#define VALUE(c) printf("%s = %llu\\n", #c, (unsigned long long)c);
int main() {
printf("dipu_vendor_open: %s\\n", TYPE(dipu_vendor_open));
"""


def layout(folder):
    """A line for each field and constant, and for the size of each struct that cannot grow."""
    text = re.sub(r"/\*.*?\*/", "", HEADER.read_text(encoding="utf-8"), flags=re.DOTALL)
    constants = re.findall(r"(DIPU_\w+) =", text) + re.findall(r"#define (DIPU_\w+) \w", text)
    lines = [f"VALUE({name})" for name in constants]
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\} \1;", text, re.DOTALL):
        for member in filter(None, map(str.strip, re.split(r"[;{}]|\bunion\b", body))):
            field = re.search(r"\(\*(\w+)\)|(\w+)(?:\[\d+\])?$", member)
            lines.append(f"FIELD({name}, {field[1] or field[2]})")
        if "struct_size" not in body:
            lines.append(f"SIZE({name})")
    (folder / "layout.cpp").write_text(PRELUDE + "\n".join(lines) + "\n}\n")
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, f"-I{HEADER.parent.parent}", "layout.cpp", "-o", "layout"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output([folder / "layout"], text=True).splitlines()


def test_header_keeps_its_layout(tmp_path):
    present, pinned = layout(tmp_path), PINNED.read_text(encoding="utf-8").splitlines()
    changed = [line for line in pinned if line not in present]
    assert not changed, "Vendors were built against these. Add at the end of a table instead."
    added = [line for line in present if line not in pinned]
    assert not added, f"Add these lines to {PINNED.name}:\n" + "\n".join(added)
