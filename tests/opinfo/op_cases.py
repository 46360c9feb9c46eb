"""Cases from the OpInfo databases: dense, sparse, foreach, CUDA's own dtypes, and errors."""

import random
from dataclasses import replace
from functools import partial

import torch
from torch.testing._internal import common_methods_invocations as database

from tests.opinfo.checks import DEVICE, WIDER, Call, in_channels_last
from tests.opinfo.comparison import OnCpu
from torch_dipu._conform.trees import gradients, map_tensors, tensors_of

# FakeTensor is slow, so it sees this many of each pair's samples.
PREDICTED_SAMPLES = 3
SPARSE_LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")
# This kernel assumes a last stride of 1, and otherwise leaves its output half written.
NEVER_CHANNELS_LAST = ("torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",)
# These ignore the strides of `out` on the CPU, which so gives no reference.
NEVER_OUT_WITH_GAPS = ("narrow_copy", "nn.functional.avg_pool3d")
FOREACH_DATABASES = ("unary", "binary", "pointwise", "reduce", "other")

# The database seeds its random ops and then restores the generators, which would hide their draws.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def call_of(op, sample, narrow_dtype=None):
    args, kwargs = (sample.input, *sample.args), sample.kwargs
    if op.name == "tensor_split":
        args = (args[0], *map(OnCpu, args[1:]))
    names_device = any(isinstance(each, (str, torch.device)) for each in kwargs.values())
    return Call(
        op.op,
        args,
        kwargs,
        has_defined_values=not op.has_nondeterministic_output,
        may_return_cpu_tensors=not (tensors_of((args, kwargs)) or names_device),
        narrow_dtype=narrow_dtype,
    )


def _with_gaps(tensor):
    """Zeros of the same shape, in every other element of their storage."""
    return tensor.new_zeros((*tensor.shape, 2))[..., 1]


def _check_out(checker, index, call, expected):
    """Samples take turns: an `out` that must be resized, then one whose gaps must be skipped."""
    results = tensors_of(expected)
    if not results or any(result.layout != torch.strided for result in results):
        return
    out = map_tensors(_with_gaps if index % 2 else lambda result: result.new_empty(0), expected)
    checker.agree("out", index, replace(call, kwargs={**call.kwargs, "out": out}))


def _predicted(samples):
    count = min(PREDICTED_SAMPLES, len(samples))
    return set(random.Random(len(samples)).sample(range(len(samples)), count))


def _check_values_and_layouts(checker, op, check, index, call, predicts):
    expected = checker.agree(check, index, call, predicts)
    if predicts and op.name not in NEVER_CHANNELS_LAST and (reordered := in_channels_last(call)):
        checker.agree(check, f"{index} in channels-last", reordered, predicts)
    return expected


def _check_forward(checker, op, samples, narrow_dtype=None, has_out=True):
    predicted = _predicted(samples)
    for index, sample in enumerate(samples):
        call = call_of(op, sample, narrow_dtype)
        expected = _check_values_and_layouts(
            checker, op, "forward", index, call, index in predicted
        )
        if expected is None or narrow_dtype:
            continue
        if op.inplace_variant and not sample.broadcasts_input:
            checker.agree("inplace", index, replace(call, function=op.inplace_variant))
        if op.supports_out and has_out and not (index % 2 and op.name in NEVER_OUT_WITH_GAPS):
            _check_out(checker, index, call, expected)


def _forward_and_backward(function, select, *args, **kwargs):
    result = function(*args, **kwargs)
    return result, gradients(select(result), (args, kwargs))


def _check_backward(checker, op, samples, narrow_dtype=None):
    predicted = _predicted(samples)
    for index, sample in enumerate(samples):
        function = partial(_forward_and_backward, op.op, sample.output_process_fn_grad)
        call = call_of(op, sample, narrow_dtype)
        call = replace(call, function=function, keeps_requires_grad=True)
        _check_values_and_layouts(checker, op, "backward", index, call, index in predicted)


def samples_of(op, dtype, requires_grad, **options):
    # `op.sample_inputs` would walk the Python stack and reseed every device for each sample.
    return list(op.sample_inputs_func(op, "cpu", dtype, requires_grad, **options))


def check_dense(op, dtype, checker):
    _check_forward(checker, op, samples_of(op, dtype, False))
    if dtype in op.supported_backward_dtypes("cpu"):
        _check_backward(checker, op, samples_of(op, dtype, True))


def check_cuda_dtype(op, dtype, checker):
    _check_forward(checker, op, samples_of(op, dtype, False), narrow_dtype=dtype)
    if dtype in op.supported_backward_dtypes(DEVICE):
        _check_backward(checker, op, samples_of(op, dtype, True), narrow_dtype=dtype)


def _sparsified(sample, layout):
    dense = sample.input.detach()
    is_kept = torch.rand(dense.shape[:2] + (1,) * (dense.dim() - 2)) < 0.6
    dense = torch.where(is_kept, dense, torch.zeros_like(dense))
    sparse = dense.to_sparse(
        layout=getattr(torch, f"sparse_{layout}"),
        blocksize=(1, 1) if layout in ("bsr", "bsc") else None,
        dense_dim=dense.dim() - 2,
    )
    sparse.requires_grad_(sample.input.requires_grad)
    return database.SampleInput(sparse, args=sample.args, kwargs=sample.kwargs)


def _sparse_samples(op, layout, dtype, requires_grad):
    generate = getattr(op, f"sample_inputs_sparse_{layout}_func")
    if getattr(generate, "__name__", "") != "_sample_inputs_unspecified":
        return list(generate(op, "cpu", dtype, requires_grad))
    samples = samples_of(op, dtype, requires_grad)
    for sample in samples:
        sample.input = torch.atleast_2d(sample.input)
    return [_sparsified(sample, layout) for sample in samples]


def check_sparse(op, layout, dtype, checker):
    checker.result.may_be_empty = True  # The dtypes are those of the dense op.
    _check_forward(checker, op, _sparse_samples(op, layout, dtype, False), has_out=False)
    if dtype in op.supported_backward_dtypes("cpu"):
        _check_backward(checker, op, _sparse_samples(op, layout, dtype, True))


def check_foreach(op, dtype, checker):
    samples = partial(samples_of, op, dtype, num_input_tensors=[3])
    _check_forward(checker, op, samples(False), has_out=False)
    if dtype in op.supported_backward_dtypes("cpu"):
        _check_backward(checker, op, samples(True))
    # These entries claim every dtype, and leave it to the op to refuse.
    checker.result.may_be_empty = True


def _runner(op, error):
    sample = error.sample_input
    return partial(op.op, sample.input, *sample.args, **sample.kwargs)


def _raises(op, error):
    try:
        _runner(op, error)()
    except error.error_type:
        return True
    return False


def check_errors(op, checker):
    """CUDA's error inputs must raise CUDA's type, and the text too where the CPU's is the same."""
    checker.result.may_be_empty = True
    on_cpu = list(op.error_inputs_func(op, "cpu"))
    shared = {error.error_regex for error in on_cpu}
    # Some entries expect an error for Python scalars that their op takes on every device.
    mistaken = {
        each.error_regex for each in on_cpu if not each.error_regex and not _raises(op, each)
    }
    for index, error in enumerate(op.error_inputs_func(op, f"{DEVICE}:0")):
        if error.error_regex not in mistaken:
            pattern = error.error_regex if error.error_regex in shared else ""
            checker.raises(index, _runner(op, error), error.error_type, pattern)


def cases():
    """Yields (suite, name, dtype, check)."""
    for op in database.op_db:
        on_cpu = op.supported_dtypes("cpu")
        layouts = [
            layout
            for layout in SPARSE_LAYOUTS
            if op.supports_sparse_layout(getattr(torch, f"sparse_{layout}"))
        ]
        for dtype in on_cpu:
            yield "op", op.full_name, dtype, partial(check_dense, op, dtype)
            for layout in layouts:
                check = partial(check_sparse, op, layout, dtype)
                yield "sparse", f"{op.full_name}.{layout}", dtype, check
        for dtype in (op.supported_dtypes(DEVICE) - on_cpu) & WIDER.keys():
            if WIDER[dtype] in on_cpu:
                yield "cuda_dtype", op.full_name, dtype, partial(check_cuda_dtype, op, dtype)
        if op.error_inputs_func:
            yield "error", op.full_name, None, partial(check_errors, op)
    for kind in FOREACH_DATABASES:
        for op in getattr(database, f"foreach_{kind}_op_db"):
            for dtype in op.supported_dtypes("cpu"):
                yield "foreach", op.full_name, dtype, partial(check_foreach, op, dtype)
