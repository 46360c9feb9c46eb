"""NVIDIA's attention ops, and the features of PyTorch that call them."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import torch_dipu  # noqa: F401
from tests.opinfo.predictions import Predictions
from torch_dipu._conform.trees import gradients

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


def on_cpu(query, key, value, mask=None, **options):
    mask = None if mask is None else mask.cpu()
    inputs = query.cpu(), key.cpu(), value.cpu()
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(*inputs, mask, enable_gqa=True, **options).cuda()


def band(queries, keys, before, after, shift):
    distance = torch.arange(keys) - torch.arange(queries)[:, None] - shift
    return (distance >= -before) & (distance <= after)


def assert_same_function(actual, expected, inputs, tolerance=2e-5):
    assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    assert_close(
        gradients(actual, inputs), gradients(expected, inputs), atol=tolerance, rtol=tolerance
    )


@pytest.mark.parametrize(("queries", "keys"), [(5, 9), (9, 5), (300, 310)])
def test_flash_attention_is_causal_from_the_end_and_shares_heads(queries, keys):
    inputs = random(2, 4, queries, 8), random(2, 2, keys, 8), random(2, 2, keys, 8)
    output = aten._scaled_dot_product_flash_attention(*inputs, is_causal=True)[0]
    expected = on_cpu(*inputs, band(queries, keys, keys, 0, keys - queries))
    assert_same_function(output, expected, inputs)


def test_efficient_attention_is_causal_from_the_start_and_trains_its_bias():
    inputs = random(2, 3, 5, 8), random(2, 3, 7, 8), random(2, 3, 7, 4), random(2, 3, 5, 7)
    output = aten._scaled_dot_product_efficient_attention(*inputs, True, is_causal=True, scale=0.5)
    bias = inputs[3].masked_fill(~band(5, 7, 7, 0, 0).cuda(), -torch.inf)
    assert_same_function(output[0], on_cpu(*inputs[:3], bias, scale=0.5), inputs)


@pytest.mark.parametrize(
    "attend",
    [
        lambda *inputs: aten._scaled_dot_product_flash_attention(*inputs, 0.4)[0],
        lambda *inputs: aten._scaled_dot_product_efficient_attention(*inputs, None, True, 0.4)[0],
    ],
)
def test_backward_drops_what_forward_dropped(attend):
    def seeded(*inputs):
        torch.cuda.manual_seed(3)
        return attend(*inputs)

    inputs = [random(1, 1, 3, 2, dtype=torch.float64) for _ in range(3)]
    assert not torch.equal(seeded(*inputs), attend(*inputs))
    assert torch.autograd.gradcheck(seeded, inputs)


@pytest.mark.parametrize(
    "attend",
    [
        lambda *inputs: aten._scaled_dot_product_flash_attention(*inputs)[0],
        lambda *inputs: aten._scaled_dot_product_efficient_attention(*inputs, None, True)[0],
        scaled_dot_product_attention,
    ],
)
def test_results_are_as_fake_tensor_predicts(attend):
    inputs = [random(2, 3, 5, 8, dtype=torch.float16) for _ in range(3)]
    with Predictions() as predictions:
        gradients(attend(*inputs), inputs)
    assert predictions.checked > 0
    assert not predictions.disagreements


def test_packed_sequences_attend_within_a_window():
    inputs = [random(10, 2, 8) for _ in range(3)]
    bounds = torch.tensor([0, 3, 3, 10], dtype=torch.int32, device="cuda")
    output = varlen_attn(*inputs, bounds, bounds, 7, 7, window_size=(2, 1))
    mask = torch.block_diag(band(3, 3, 2, 1, 0), band(7, 7, 2, 1, 0))
    expected = on_cpu(*(each.transpose(0, 1) for each in inputs), mask).transpose(0, 1)
    assert_same_function(output, expected, inputs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
def test_a_causal_bias_from_the_lower_right(dtype, tolerance):
    inputs = [random(2, 2, length, 8, dtype=dtype) for length in (3, 6, 6)]
    output = scaled_dot_product_attention(*inputs, causal_lower_right(3, 6))
    assert_same_function(output, on_cpu(*inputs, band(3, 6, 6, 0, 3)), inputs, tolerance)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 4e-3)])
def test_jagged_tensors(is_causal, dtype, tolerance):
    inputs = [random(9, 2, 8, dtype=dtype) for _ in range(3)]
    bounds = torch.tensor([0, 2, 9], device="cuda")
    jagged = [torch.nested.nested_tensor_from_jagged(each, bounds) for each in inputs]
    output = scaled_dot_product_attention(
        *(each.transpose(1, 2) for each in jagged), is_causal=is_causal
    )
    mask = torch.block_diag(*(band(n, n, n, 0 if is_causal else n, 0) for n in (2, 7)))
    expected = on_cpu(*(each.transpose(0, 1) for each in inputs), mask).transpose(0, 1)
    assert_same_function(output.transpose(1, 2).values(), expected, inputs, tolerance)


def test_strided_nested_tensors():
    parts = [random(2, length, 8) for length in (3, 5)]
    nested = torch.nested.as_nested_tensor(parts)
    output = scaled_dot_product_attention(nested, nested, nested)
    expected = [on_cpu(part, part, part) for part in parts]
    padded = torch.nested.to_padded_tensor(output, 0.0)
    assert_same_function([padded[0, :, :3], padded[1]], expected, parts)


def test_an_option_that_is_missing_is_refused_by_name():
    x = random(1, 4, 2, 8)
    with pytest.raises(NotImplementedError, match="alibi_slopes"):
        aten._flash_attention_forward(
            x, x, x, None, None, 4, 4, 0.0, False, False, alibi_slopes=random(2).detach()
        )


@pytest.mark.parametrize("scale", [0.0, -0.5])
def test_causal_attention_with_a_scale_that_is_not_positive(scale):
    inputs = [random(1, 2, 5, 8) for _ in range(3)]
    weights = (inputs[0] @ inputs[1].mT * scale).where(band(5, 5, 5, 0, 0).cuda(), -torch.inf)
    actual = scaled_dot_product_attention(*inputs, is_causal=True, scale=scale)
    assert_same_function(actual, weights.softmax(-1) @ inputs[2], inputs)


def test_vmap_and_gradients_for_each_sample():
    def attend(x):
        return scaled_dot_product_attention(x, x, x)

    batch = random(3, 1, 2, 4, 8)
    one_by_one = torch.stack([attend(each) for each in batch])
    assert_close(torch.vmap(attend)(batch), one_by_one)
    assert_close(
        torch.vmap(torch.func.grad(lambda x: attend(x).sum()))(batch),
        torch.autograd.grad(one_by_one.sum(), batch)[0],
    )


@pytest.mark.parametrize("shared_heads", [4, 2])
def test_flops_are_counted_as_for_cudas_fused_kernels(shared_heads):
    query, key = random(1, 4, 5, 8), random(1, shared_heads, 6, 8)
    with FlopCounterMode(display=False) as counter:
        scaled_dot_product_attention(query, key, key, enable_gqa=True).sum().backward()
    products = 2 + 5  # The backward makes the scores again.
    assert counter.get_total_flops() == products * 2 * 4 * 5 * 6 * 8
