"""PyTorch's OpInfo samples for the ops that reach an aclnn kernel, through tests/opinfo's checks.

It changes PyTorch's global state, so only a process over the stand-in imports it.
"""

import copy
import random
import re
import warnings
from functools import partial

import torch
from torch.nn import functional
from torch.testing._internal import common_methods_invocations as database

from tests.kernels.support import ops_with_kernels
from tests.opinfo import op_cases
from tests.opinfo.checks import Call, Checker
from tests.opinfo.differences import DIFFERENCES, FAKE_TENSOR_FAULTS
from tests.vendors.ascend.controls import live
from torch_dipu import _C

warnings.simplefilter("ignore")

# The database's names. With their gradients, they reach every kernel but those below.
NAMES = """
    abs add addcdiv addcmul addmm all amax amin any arange argmax argmin baddbmm bitwise_and
    bitwise_not bitwise_or bmm cat clamp clamp_max clamp_min cos count_nonzero cumsum div eq erf
    erfc exp expm1 fill floor frac gather ge gt index_put index_select isin isnan isneginf le lerp
    linalg.vector_norm log log10 log1p log2 log_softmax logical_and logical_not logical_or logsumexp
    lt masked_fill max maximum mean min minimum mm mul multinomial native_batch_norm
    native_dropout_backward native_layer_norm ne neg normal pow prod randint reciprocal rsqrt rsub
    scatter scatter_add sigmoid sin softmax sort sqrt std std_mean sub sum tanh to topk tril triu
    uniform var var_mean where zero_ __getitem__ __rpow__
    nn.functional.adaptive_avg_pool2d nn.functional.avg_pool2d nn.functional.batch_norm
    nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose2d
    nn.functional.dropout nn.functional.embedding nn.functional.gelu nn.functional.layer_norm
    nn.functional.max_pool2d nn.functional.nll_loss nn.functional.relu nn.functional.rms_norm
    nn.functional.scaled_dot_product_attention nn.functional.silu
    acos asin atan atan2 bitwise_xor bucketize ceil constant_pad_nd cosh cumprod dot erfinv flip
    floor_divide fmod grid_sampler_2d index_add index_copy index_fill isfinite isposinf logical_xor
    mv nan_to_num polar remainder roll round searchsorted sgn sign sinh trunc
    nn.functional.binary_cross_entropy_with_logits nn.functional.elu nn.functional.glu
    nn.functional.group_norm nn.functional.hardsigmoid nn.functional.hardswish
    nn.functional.hardtanh nn.functional.interpolate nn.functional.leaky_relu
    nn.functional.logsigmoid nn.functional.mish nn.functional.mse_loss nn.functional.pad
    nn.functional.prelu nn.functional.smooth_l1_loss nn.functional.softplus nn.functional.unfold
""".split()  # noqa: SIM905
# By test_foreach.py, test_fused.py, test_kernels.py and test_families.py.
CHECKED_ELSEWHERE = r"_foreach_.*|_fused_.*|_amp_.*|random_.to"
CHECKED_ELSEWHERE += r"|_ctc_loss.*|nll_loss2d.*|batch_norm_.*|upsample_.*|re\w+_pad.*|grid_.*"
CHECKED_ELSEWHERE += r"|(swiglu|rotary_|add_rms_|rms_norm_backward|varlen_|paged_).*"
# Overloads that the database has few samples for, or none.
MORE = [
    lambda x: (x < 0.5, x <= 0, x != 1, x > 0, x >= 0.5, x == 0, x < x.T, x >= x.T),
    lambda x: (x.clamp(-0.5, 1), x.clamp_min(0), x.clamp_max(0), x.clamp(max=x.T)),
    lambda x: (2**x, x.abs() ** x, x**3, x.lerp(x.T, 0.25), x.lerp(x.T, x)),
    lambda x: (x.any((0, 1)), x.all((0, 1)), x.max(0), x.min(1), x.prod(0)),
    lambda x: (x.int().abs_(), x.t()[::2].relu_(), x[0].fill_(x[1, 1])),
    lambda x: (x.bool().logical_not_(), x.bool().logical_and_(x > 0), x.bool().logical_or_(x > 0)),
    lambda x: (
        functional.hardswish(x + 0, True),
        functional.hardtanh_(x + 0),
        x.sgn(),
        x.int() // 2,
    ),
    lambda x: (functional.fold(functional.unfold(x[None], 2), (3, 3), 2), x.clone().bernoulli_(1)),
    lambda x: torch.ops.aten.max_pool2d_with_indices_backward(
        x[None, :2, :2],
        x[None],
        2,
        1,
        0,
        1,
        False,
        functional.max_pool2d(x[None], 2, 1, 0, 1, False, True)[1],
    ),
    lambda x: (
        x.clone().index_add_(1, x[0].argsort(), x),
        x.clone().index_copy_(0, x[0].argsort(), x),
    ),
    lambda x: (x.masked_fill(x > 0, x[0, 0]), x.masked_fill(x > 0, 2)),
    lambda x: (x.scatter(0, x.argsort(0), x), x.scatter(0, x.argsort(0)[:1], 2)),
]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.bool]


def thinned(op, count):
    def samples(*arguments, **options):
        every = list(op.sample_inputs_func(*arguments, **options))
        return random.Random(op.name).sample(every, min(count, len(every)))

    fewer = copy.copy(op)
    fewer.sample_inputs_func = samples
    return fewer


def _unexplained(name, result):
    listed = [each.symptom for each in DIFFERENCES if re.fullmatch(each.cases, name)]
    if name.startswith("op/normal."):  # PyTorch fails to resize `out` for a tensor of means.
        listed.append(r"\[out\].* did not raise RuntimeError: .'The size of tensor a")
    faults = [x for x in result.failures if not any(re.search(each, x) for each in listed)][:2]
    faults += [text for x, text in result.mispredictions.items() if x not in FAKE_TENSOR_FAULTS]
    return [f"{name} {fault}" for fault in faults]


def _check_more(function, checker):
    checker.agree("forward", 0, Call(function, (torch.arange(-4.0, 5).view(3, 3) / 2,)))


def _cases(is_quick):
    """A quick run has a few samples of each op, in float32 and in one more dtype by turns."""
    yield from ((f"more/{i}", _check_more, (function,)) for i, function in enumerate(MORE))
    with_kernels = {name[6:].split(".")[0] for name in ops_with_kernels()}
    ops = [op for op in database.op_db if op.name in NAMES]
    assert {op.name for op in ops} == set(NAMES)
    for kind in () if is_quick else op_cases.FOREACH_DATABASES:
        ops += [x for x in getattr(database, f"foreach_{kind}_op_db") if x.name in with_kernels]
    for turn, op in enumerate(ops):
        dtypes = [each for each in DTYPES if each in op.supported_dtypes("cpu")]
        if is_quick:
            op, dtypes = thinned(op, 2), dtypes[:1] + (dtypes[1:] * len(ops))[turn : turn + 1]
        is_foreach = op.name.startswith("_foreach")
        check = op_cases.check_foreach if is_foreach else op_cases.check_dense
        for dtype in dtypes:
            name = f"{'foreach' if is_foreach else 'op'}/{op.full_name}/{str(dtype)[6:]}"
            yield name, check, (op, dtype)
        if op.error_inputs_func and not is_foreach and not is_quick:
            yield f"error/{op.full_name}/any", op_cases.check_errors, (op,)


def check(is_quick):
    op_cases.PREDICTED_SAMPLES = 0 if is_quick else op_cases.PREDICTED_SAMPLES
    problems, taken = [], set()
    for name, run, arguments in _cases(is_quick):
        torch.manual_seed(0)
        checker = Checker()
        launches = _C.launches_of(partial(run, *arguments, checker))
        taken |= {each["op"][6:] for each in launches if each["kind"] == "kernel"}
        problems += _unexplained(name, checker.result)
    assert not problems, "\n".join(problems)
    assert live()["descriptors"] == live()["executors"] == 0

    # Samples that only ever fell back would agree too.
    listed = {name[6:] for name in ops_with_kernels()}
    unreached = {name for name in listed - taken if not re.fullmatch(CHECKED_ELSEWHERE, name)}
    assert not unreached, unreached
