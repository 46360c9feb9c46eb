"""What DIPU's users import beside the device: its base for tests, and its helpers."""

import math
import os
import sys
import types
import unittest.mock
import warnings
from collections import OrderedDict

import numpy as np
import pytest
import torch

import torch_dipu
from torch_dipu.testing._internal import common_utils
from torch_dipu.utils.distutis import auto_env

case = common_utils.TestCase()


def on_device(*values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=common_utils.dipu)


def quantized(scale):
    return torch.quantize_per_tensor(torch.ones(2), scale, 0, torch.qint8)


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (on_device(1.0, math.nan), torch.tensor([1.000001, math.nan]), {}),
        (on_device(1.0), on_device(1.05), {"prec": 0.1}),
        (on_device(1.0), on_device(1), {"exact_dtype": False}),
        (on_device(math.inf), on_device(math.inf), {"allow_inf": True}),
        (on_device(3, dtype=torch.uint8), on_device(4, dtype=torch.uint8), {"prec": 1}),
        (on_device(2.0), 2, {}),
        (np.True_, on_device(True), {}),
        ({"a": [on_device(1j), "b", None]}, {"a": (torch.tensor([1j]), "b", None)}, {}),
        (torch.Size([2, 3]), (2, 3), {}),
        (on_device(1.0, 0.0).to_sparse(), torch.tensor([1.0, 0.0]).to_sparse(), {}),
        (on_device(), on_device(), {}),
    ],
)
def test_equal(x, y, options):
    case.assertEqual(x, y, **options)
    case.assertEqual(y, x, **options)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (on_device(1.0), on_device(1.0001)),
        (on_device(1.0), on_device(math.nan)),
        (on_device(math.inf), on_device(-math.inf)),
        (on_device(1.0), on_device(1.0, 1.0)),
        (on_device(1.0, 1.0), 1.0),
        (on_device(2**60), on_device(2**60 + 1)),
        (on_device(True), on_device(False)),
        (torch.zeros(300_000), torch.zeros(300_000).index_fill(0, torch.tensor(299_999), 1)),
        (on_device(1.0, 0.0).to_sparse(), on_device(0.0, 1.0).to_sparse()),
        ([1, 2], [1]),
        ({"a": 1}, {"b": 1}),
        (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
        ("ab", "ac"),
        (1, None),
    ],
)
def test_unequal(x, y):
    case.assertNotEqual(x, y)
    with pytest.raises(AssertionError, match="my words"):
        case.assertEqual(x, y, "my words")
    with pytest.raises(AssertionError, match="are equal"):
        case.assertNotEqual(y, y)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_dtypes_infinities_and_scales_count():
    for x, y, cause in (
        (on_device(1.0), on_device(1), "dtype"),
        (on_device(math.inf), on_device(math.inf), "allow_inf"),
        (quantized(0.5), quantized(0.25), "scheme"),
    ):
        with pytest.raises(AssertionError, match=cause):
            case.assertEqual(x, y)


def test_relative_comparison_allows_a_share_of_outliers():
    x = np.full(1000, 100, np.float32)
    case.assertRtolEqual(x, x + np.float32(0.005))
    y = torch.from_numpy(x.copy()).cuda()
    y[:5] = 0
    case.assertRtolEqual(x, y, prec=0.01)
    for pair in ((x, y), (x, x.astype(np.float64)), (x > 0, y > 0), (x, x * np.float32("nan"))):
        with pytest.raises(AssertionError):
            case.assertRtolEqual(*pair)


def test_warnings_and_sparse_samples():
    def warn():
        warnings.warn("careful", stacklevel=1)

    case.assertWarnsRegex(warn, "care")
    with case.assertWarns(UserWarning):
        warn()
    with case.maybeWarnsRegex(UserWarning, "care"):
        warn()
    with pytest.raises(AssertionError, match="careful"), case.maybeWarnsRegex(FutureWarning):
        warn()
    for check, function in ((case.assertWarns, lambda: None), (case.assertNotWarn, warn)):
        with pytest.raises(AssertionError):
            check(function)
    sparse, indices, values = case.genSparseTensor((3, 4, 2), 2, 5, True, "dipu")
    assert not sparse.is_coalesced() and (indices.shape, values.shape) == ((2, 10), (10, 2))
    torch.testing.assert_close(case.safeToDense(sparse).sum((0, 1)), values.sum(0))


def test_decorators_skip_by_vendor_release_and_devices_and_tests_are_seeded():
    release = torch_dipu.dipu.get_dipu_torch_version()
    decorators = {
        "runs_1": common_utils.onlyOn(["NPU", "HOST"]),
        "runs_2": common_utils.skipOn("NPU", "a reason"),
        "runs_3": common_utils.skipOnTorchVer(torch_dipu.dipu.torch_ver_210),
        "runs_4": common_utils.skipIfDevcieCountLessThan(2),
        "skips_1": common_utils.onlyOn("NPU"),
        "skips_2": common_utils.skipOn(["HOST"], "a reason"),
        "skips_3": common_utils.skipOnTorchVer(release),
        "skips_4": common_utils.skipIfDevcieCountLessThan(3),
    }
    drawn = {}

    def drawing(name):
        item = np.float16, 0, (2,)
        return lambda _: drawn.update({name: common_utils.create_common_tensor(item, 1, 2, "dipu")})

    methods = {f"test_{name}": mark(drawing(name)) for name, mark in decorators.items()}
    kind = type("Theirs", (common_utils.TestCase,), methods)
    result = unittest.defaultTestLoader.loadTestsFromTestCase(kind).run(unittest.TestResult())
    assert result.wasSuccessful() and len(result.skipped) == 4
    assert list(drawn) == ["runs_1", "runs_2", "runs_3", "runs_4"]
    on_cpu, moved = drawn["runs_1"][0], drawn["runs_4"][1]
    assert moved.is_cuda and moved.dtype == torch.float16 and moved.tolist() == on_cpu.tolist()


def test_lists_of_disabled_tests():
    merged = common_utils.merge_disabled_dict({"A": {"test_a"}}, {"A": {"test_b.*"}, "B": set()})
    disabled = common_utils.prepare_match_set(merged)["A"]
    matches = [common_utils.match_name(n, disabled) for n in ("test_a", "test_ab", "test_bc")]
    assert matches == [True, False, True]


def test_release_check_notices_another_pytorch(monkeypatch, capsys):
    assert torch_dipu.dipu.check_dipu_torch_compatiable() and torch_dipu.mockcuda
    monkeypatch.setattr(torch, "__version__", "2.1.0")
    assert not torch_dipu.dipu.utils.check_dipu_torch_compatiable()
    assert "this is PyTorch 2.1.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_NODELIST": "a b"}, "first-of-a"),
        (
            {
                "OMPI_COMM_WORLD_RANK": "1",
                "OMPI_COMM_WORLD_SIZE": "4",
                "OMPI_MCA_orte_hnp_uri": "7.0;tcp://192.0.2.1,192.0.2.2:9",
            },
            "192.0.2.1",
        ),
    ],
)
def test_launchers_variables_become_pytorchs(variables, address, tmp_path):
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "first-of-$3"')
    (tmp_path / "scontrol").chmod(0o755)
    with unittest.mock.patch.dict(os.environ, variables | {"PATH": str(tmp_path)}, clear=True):
        auto_env(port=5)
        found = [os.environ[name] for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")]
    assert found == ["1", "4", address, "5"]


def test_deepspeed_is_told_that_there_is_no_triton(monkeypatch):
    """DeepSpeed is a stand-in here."""
    from torch_dipu.utils.deepspeed_dipu import patch_deepspeed

    accelerator = type("CUDA_Accelerator", (), {})
    module = types.SimpleNamespace(CUDA_Accelerator=accelerator, __spec__=torch.__spec__)
    for name in ("deepspeed", "deepspeed.accelerator.cuda_accelerator"):
        monkeypatch.setitem(sys.modules, name, module)
    patch_deepspeed()
    assert accelerator().is_fp16_supported() and not accelerator().is_triton_supported()
