"""Ops, dtypes and layouts that CUDA has and the CPU lacks."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_dipu  # noqa: F401
from tests.opinfo.differences import FAKE_TENSOR_FAULTS
from tests.opinfo.predictions import Predictions
from torch_dipu._conform.trees import gradients


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_steps_of_sync_batch_norm_add_up_to_batch_norm():
    norm = nn.BatchNorm2d(3)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    weight, bias, running_mean, running_var, _ = (x.cuda() for x in norm.state_dict().values())
    batch, gradient = (torch.randn(5, 3, 4, 2) + 2).requires_grad_(), torch.randn(5, 3, 4, 2)
    expected = norm(batch)
    expected.backward(gradient)

    shards = batch.detach().cuda().split([1, 4])
    ranks = list(zip(gradient.cuda().split([1, 4]), shards, strict=True))
    counts = torch.tensor([8, 32], device="cuda")
    local = zip(*(torch.batch_norm_stats(shard, norm.eps) for shard in shards), strict=True)
    shared = torch.batch_norm_gather_stats_with_counts(
        shards[0],
        *map(torch.stack, local),
        running_mean,
        running_var,
        0.1,
        norm.eps,
        counts.float(),
    )
    output = [torch.batch_norm_elemt(shard, weight, bias, *shared, norm.eps) for shard in shards]
    sums = [
        torch.batch_norm_backward_reduce(*rank, *shared, weight, True, True, True) for rank in ranks
    ]
    *sums, to_weight, to_bias = map(sum, zip(*sums, strict=True))
    to_input = [
        torch.batch_norm_backward_elemt(*rank, *shared, weight, *sums, counts.int())
        for rank in ranks
    ]
    assert_close(
        [torch.cat(output), torch.cat(to_input), to_weight, to_bias, running_mean, running_var],
        [expected, batch.grad, norm.weight.grad, norm.bias.grad, *list(norm.buffers())[:2]],
        check_device=False,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (torch.mm, [(3, 9), (9, 4)]),
        (torch.bmm, [(2, 3, 9), (2, 9, 4)]),
        (torch.addmm, [(3, 4), (3, 9), (9, 4)]),
        (torch.baddbmm, [(2, 3, 4), (2, 3, 9), (2, 9, 4)]),
    ],
)
def test_products_of_16_bit_matrices_in_float32(product, shapes, dtype):
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    options = {"beta": 2, "alpha": 3} if len(shapes) == 3 else {}
    expected = product(*(each.cpu().float() for each in inputs), **options).cuda()
    assert_close(product(*inputs, out_dtype=torch.float32, **options), expected)
    out = torch.zeros_like(expected)
    product(*inputs, out_dtype=torch.float32, out=out, **options)
    assert_close(out, expected)
    with pytest.raises(RuntimeError, match="out_dtype"):
        product(*inputs, out_dtype=torch.float64)


def test_a_widened_op_writes_through_its_out_argument():
    volume = torch.randn(1, 2, 4, 4, 4, dtype=torch.float16, device="cuda")
    out = volume.new_empty(0)
    assert torch.ops.aten.avg_pool3d.out(volume, [2, 2, 2], out=out) is out
    assert_close(out, nn.functional.avg_pool3d(volume.cpu().float(), 2).half().cuda())


def test_widening_does_not_hide_mixed_dtypes():
    matrix = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match="dtype"):
        matrix @ matrix.half()


LAYERS = {
    "batch norm": lambda: nn.BatchNorm2d(4),
    "batch norm without weights": lambda: nn.BatchNorm2d(4, affine=False),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "layer norm": lambda: nn.LayerNorm(6),
    "RMS norm": lambda: nn.RMSNorm(6),
    "PReLU": nn.PReLU,
    "softmax": lambda: nn.LogSoftmax(1),
    "transposed convolution": lambda: nn.ConvTranspose2d(4, 2, 3),
    "pooling": lambda: nn.AvgPool3d(2),
    "LSTM": lambda: nn.Sequential(nn.Flatten(1, 2), nn.LSTM(6, 3)),
    "GRU": lambda: nn.Sequential(nn.Flatten(1, 2), nn.GRU(6, 3)),
    "transformer": lambda: nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(6, 2, 8, 0)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layer", LAYERS)
def test_float32_layers_take_16_bit_activations_under_autocast(layer, dtype):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), LAYERS[layer]())
    images = torch.randn(2, 3, 6, 6, requires_grad=True)

    def run(model, images):
        with torch.autocast("cuda", dtype):
            output = model(images)
        output = output[0] if isinstance(output, tuple) else output
        return output.float(), *gradients(output, images)

    on_device = copy.deepcopy(model).cuda().to(memory_format=torch.channels_last)
    with Predictions() as predictions:
        actual = run(on_device, images.cuda())
    assert predictions.disagreements.keys() <= FAKE_TENSOR_FAULTS.keys()
    for one, other in zip(actual, run(model, images), strict=True):
        assert (one.cpu() - other).norm() < 0.1 * other.norm()


def test_convolution_keeps_channels_last_as_cudnn_does():
    convolution = nn.Conv3d(2, 3, 2).cuda()
    volume = torch.randn(2, 2, 4, 4, 4, device="cuda").to(memory_format=torch.channels_last_3d)
    assert convolution(volume).is_contiguous(memory_format=torch.channels_last_3d)
    assert convolution.double()(volume.double()).is_contiguous()


def test_an_op_that_only_nvidia_has_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"_cslt_compress.*no kernel"):
        torch._cslt_compress(torch.ones(32, 32, dtype=torch.float16, device="cuda"))


@pytest.mark.parametrize(
    "compute",
    [
        lambda device: torch.ops.aten._batch_norm_no_update(
            torch.ones(2, 3, device=device),
            None,
            None,
            *torch.full((2, 3), 4.0, device=device),
            0,
            0,
        )[0],
        lambda device: torch.kaiser_window(7, True, 5.0, device=device),
        lambda device: torch.tensor(2.0**-100, device=device).ldexp(
            torch.tensor(200, device=device)
        ),
        lambda device: torch.sparse_coo_tensor(
            [[0, 1], [2, 0]], [1.0, 2.0], device=device, is_coalesced=True, check_invariants=True
        ),
    ],
)
def test_composites_that_go_round_the_dispatcher(compute):
    assert_close(compute("cuda"), compute("cpu").cuda())


def test_a_sampled_product_in_16_bits():
    left, right = torch.randn(2, 3, 3, dtype=torch.float16, device="cuda")
    pattern = torch.eye(3, dtype=torch.float16, device="cuda").to_sparse_csr()
    product = torch.sparse.sampled_addmm(pattern, left, right, beta=0)
    assert_close(product.values(), (left @ right).diagonal())


def test_nonzero_static_is_column_major():
    places = torch.nonzero_static(torch.ones(2, 2, device="cuda"), size=3)
    assert places.tolist() == [[0, 0], [0, 1], [1, 0]]
    assert places.stride() == (1, 3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_histc_counts_integers(dtype):
    experts = torch.tensor([0, 3, 3, 1, 3, 9], dtype=dtype, device="cuda")
    for counts in (experts.histc(4, 0, 3), torch.histc(experts, 4, 0, 3, out=experts.new_empty(0))):
        assert (counts.dtype, counts.tolist()) == (dtype, [1, 1, 0, 3])


def test_bool_and_complex_where_only_cuda_takes_them():
    flags = torch.tensor([[True, False], [True, True]], device="cuda")
    assert flags.abs().dtype == torch.bool and torch.equal(flags.abs(), flags)
    assert flags.trace().item() == 2
    values = torch.tensor([1 + 2j, complex(0, torch.nan), 3j], device="cuda")
    assert values.nansum().item() == 1 + 5j
    assert torch.nansum(values, 0, out=values.new_empty(())).item() == 1 + 5j


@pytest.mark.parametrize("driver", ["gesvd", "gesvdj", "gesvda"])
def test_svd_takes_cusolvers_drivers(driver):
    matrix = torch.diag(torch.tensor([1.0, 3.0], device="cuda"))
    outs = tuple(matrix.new_empty(0) for _ in range(3))
    assert torch.linalg.svdvals(matrix, driver=driver).tolist() == [3, 1]
    assert torch.linalg.svd(matrix, driver=driver, out=outs).S.tolist() == [3, 1]
    with pytest.raises(RuntimeError, match="unknown svd driver"):
        torch.linalg.svd(matrix, driver=driver.upper())


def test_least_squares_gives_the_residuals():
    matrix, target = torch.randn(6, 3), torch.randn(6, 2)
    actual = torch.linalg.lstsq(matrix.cuda(), target.cuda())
    expected = torch.linalg.lstsq(matrix, target, driver="gels")
    assert_close(actual[:2], expected[:2], check_device=False)
    assert torch.linalg.lstsq(matrix.cuda(), target[:, :0].cuda()).solution.shape == (3, 0)
    matrix[0, 0] = torch.inf  # The CPU's own values then vary from run to run.
    assert torch.linalg.lstsq(matrix.cuda(), target.cuda()).solution.shape == (3, 2)
