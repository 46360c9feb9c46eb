"""docs/ascend-ops.md, against the kernels, their declarations and any real CANN."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.kernels.support import ops_with_kernels
from tests.support.processes import ROOT
from tests.vendors.ascend.judge.marks import expanded
from tests.vendors.ascend.set_ups import ASCEND

PAGE = (ROOT / "docs" / "ascend-ops.md").read_text()
KERNELS = ROOT / "vendors" / "ascend" / "kernels"
DECLARED = re.findall(r"^DIPU_ACLNN\((\w+)", (KERNELS / "aclnn_ops.inc").read_text(), re.MULTILINE)
INCLUDE = Path(os.environ.get("ASCEND_HOME_PATH", "/nonexistent"), "include")

# Whether a row has exactly the parameters of Huawei's function, but for `const`.
COMPARISON = """
    #include "vendors/ascend/kernels/aclnn.h"
    using namespace dipu::ascend;
    template <typename Ours> struct Theirs { using Type = Ours; };
    #define PASSED(ours, theirs) template <> struct Theirs<ours> { using Type = theirs; };
    PASSED(Tensor, aclTensor*) PASSED(Number, aclScalar*) PASSED(Integers, aclIntArray*)
    PASSED(Mask, aclBoolArray*) PASSED(Tensors, aclTensorList*) PASSED(Numbers, aclScalarList*)
    PASSED(Dtype, aclDataType) PASSED(Text, char*)
    template <typename Type> struct Bare { using Is = Type; };
    template <typename Type> struct Bare<const Type*> { using Is = Type*; };
    template <typename... Ours, typename... Real>
    constexpr bool agree(Op<Ours...>, aclnnStatus (*)(Real...),
                         aclnnStatus (*)(void*, uint64_t, aclOpExecutor*, aclrtStream)) {
      return std::is_same_v<void(typename Theirs<Ours>::Type..., uint64_t*, aclOpExecutor**),
                            void(typename Bare<Real>::Is...)>;
    }
"""


def rows_under(heading):
    """For each row of the table, the names in each of its first two cells."""
    lines = PAGE.split(f"\n{heading}")[1].split("\n\n")[0].splitlines()[2:]
    cells = [line.split("|")[1:3] for line in lines]
    names = [[re.findall("`(.+?)`", cell) for cell in row] for row in cells]
    return [[[each for x in cell for each in expanded(x)] for cell in row] for row in names]


def test_the_table_has_exactly_the_kernels():
    run = ASCEND.call(lambda: print(*ops_with_kernels()))
    assert "is not used" not in run.stderr
    documented = [op for ops, _ in rows_under("| ATen |") for op in ops]
    listed = [each.removeprefix("aten::") for each in run.stdout.split()]
    assert sorted(each.removeprefix("dipu::") for each in documented) == sorted(listed)


def test_the_table_has_exactly_the_aclnn_ops_that_kernels_call():
    assert {op for _, ops in rows_under("| ATen |") for op in ops} == set(DECLARED)
    assert {op for ops, _ in rows_under("| aclnn | Header") for op in ops} <= set(DECLARED)
    words = set(re.findall(r"\w+", "".join(each.read_text() for each in KERNELS.glob("*.cpp"))))
    assert set(DECLARED) <= words


@pytest.mark.skipif(not (INCLUDE / "aclnnop").is_dir(), reason="It needs an install of CANN.")
def test_each_signature_is_the_one_in_its_header(tmp_path):
    headers = {op: names[0] for ops, names in rows_under("| aclnn | Header") for op in ops}
    includes, assertions = [], []
    offered = "".join(x.read_text(errors="replace") for x in (INCLUDE / "aclnnop").glob("*.h"))
    for op in DECLARED:
        snake_case = re.sub("(?<=.)(?=[A-Z])", "_", op).lower()
        header = INCLUDE / "aclnnop" / f"aclnn_{headers.get(op, snake_case)}.h"
        if f"aclnn{op}GetWorkspaceSize" not in offered:  # It is newer than this CANN.
            continue
        assert f"aclnn{op}GetWorkspaceSize" in header.read_text(errors="replace")
        includes.append(f'#include "{header}"')
        assertions.append(
            f"static_assert(agree(aclnn::{op}, aclnn{op}GetWorkspaceSize, aclnn{op}));"
        )
    (tmp_path / "ops.cpp").write_text("\n".join([*includes, COMPARISON, *assertions]))
    folders = [f"-I{each}" for each in (ROOT, ROOT / "dipu" / "include", INCLUDE)]
    sources = [tmp_path / "ops.cpp", ROOT / "tests" / "vendors" / "ascend" / "op_declarations.cpp"]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *folders, *sources], check=True)
