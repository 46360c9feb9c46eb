"""Why dipu's calls differ from torch_npu's, and where torch_npu is the one that is wrong.

The first two fields are regular expressions for the whole of a case's name and of a difference.
logs.py lists the differences between calls. The others are "torch_npu is wrong", "torch_npu fails",
"dipu falls back: OP" and "more calls: N". The last stands for all differences between the case's
calls. Its reason must give the number, and the case still fails without --allow-recorded-calls. No
reason excuses dipu's wrong result.
"""

from typing import NamedTuple


class Reason(NamedTuple):
    cases: str
    difference: str
    why: str


REASONS = [
    # Where torch_npu is wrong.
    Reason("gelu", "torch_npu is wrong", "aclnnGelu is the tanh form. It uses that for both."),
    Reason("gelu", "only dipu: GeluV2|only torch_npu: Gelu", "GeluV2 has the exact form."),
    # Other spellings of the same argument.
    Reason(".*", r"\w+ \d+ number", "CANN converts a number, so its own type does not matter."),
    Reason(
        ".*",
        r"\w+ flattened|(Foreach\w+|ApplyAdamWV2) \d+ rank",
        "Elements are independent here, so dipu passes a contiguous tensor as one dimension.",
    ),
    Reason("npu_rms_norm", r"RmsNorm(Grad)? \d rank", "dipu merges the leading dimensions."),
    Reason(
        ".* of all|clip_grad_norm",
        "(ReduceSum 1|Mean 1|LinalgVectorNorm 2) value",
        "Ops differ on what no dimensions mean, so dipu always lists them.",
    ),
    Reason(
        "global average|written-out norm|last token|positions|normalize",
        "(Mean 1|ArgMax 1|Cumsum 1|LinalgVectorNorm 2) value",
        "dipu counts dimensions from the front.",
    ),
    Reason("roll", "Roll 1 value", "dipu brings each shift into the range of its dimension."),
    Reason("prelu", "Prelu 1 rank", "ATen reshapes the weight before torch_npu gets it."),
    Reason("logsigmoid", r"LogSigmoid\w+ 2 sizes", "The pages give this unused buffer a shape."),
    Reason(
        "binary_cross_entropy_with_logits .*",
        "BinaryCrossEntropyWithLogits 3 sizes",
        "dipu broadcasts the weights with strides of 0, where torch_npu leaves that to CANN.",
    ),
    Reason("interpolate .* aligned", r"Upsample\w+ [3-6] value", "Aligned corners need no scale."),
    Reason(
        "hardtanh.*",
        "HardtanhBackward [23] value",
        "CANN passes the gradient at the bounds and PyTorch does not, so dipu moves them inward.",
    ),
    Reason(
        "conv.*",
        "Convolution 10 value|ConvolutionBackward 11 value",
        "On A2, cubeMathType 1 and 3 both allow HF32 for float32. 3 warns of 16-bit tensors.",
    ),
    Reason(
        "conv2d without bias|conv3d",
        "ConvolutionBackward (3 value|14 presence)",
        "dipu always describes the bias. The mask says whether its gradient is computed.",
    ),
    Reason(
        "bernoulli|uniform|normal|random|multinomial.*|(attention with )?dropout",
        "(InplaceBernoulli|DropoutGenMaskV2) 2 value|"
        "(Inplace(Uniform|Normal|Random)|Multinomial) 3 value",
        "The seed. dipu derives one for each call from the generator's seed and offset.",
    ),
    Reason(
        ".*attention.*",
        r"(FlashAttention\w+|FusedInferAttentionScoreV3) \d+ presence",
        "For a parameter that is not used, dipu passes null and torch_npu an empty tensor or list.",
    ),
    # Other ops for the same work.
    Reason(
        "varlen attention .*",
        r"(Log|Add) \d sizes|only dipu: InplaceFillScalar|only torch_npu: InplaceCopy|"
        "FlashAttentionUnpaddingScoreGradV4 8 strides",
        "dipu's op gives the logsumexp by head, and hands it back as the maximum beside sums of 1.",
    ),
    Reason(
        "linear without bias|matmul|scaled scores",
        "only dipu: (Mm|BatchMatMul)|only torch_npu: Matmul",
        "dipu lets ATen reduce matmul to these, where torch_npu leaves that to CANN.",
    ),
    Reason(
        "hardtanh|normalize",
        "only dipu: Clamp|only torch_npu: (Hardtanh|ClampMin)",
        "Clamp does this too.",
    ),
    Reason(
        "index_copy",
        "only dipu: IndexPutImpl|only torch_npu: InplaceIndexCopy",
        "Beyond the first dimension, InplaceIndexCopy transposes the whole tensor.",
    ),
    Reason("repeat", "only dipu: InplaceCopy|only torch_npu: Repeat", "ATen copies from a view."),
    Reason("max of all", "only dipu: Amax|only torch_npu: Max", "Amax does this too."),
    Reason("stack|clip_grad_norm", "only dipu: Cat|only torch_npu: Stack", "Cat does this too."),
    Reason(
        "softmax to float32",
        "only dipu: InplaceCopy|only torch_npu: Cast",
        "InplaceCopy converts too, and also takes a strided destination.",
    ),
    Reason(
        "cross_entropy",
        "only dipu: InplaceFillScalar|only torch_npu: InplaceOne",
        "Both fill the class weights with ones.",
    ),
    # Where dipu needs more calls to be right.
    Reason(
        "b?float16 add (with alpha|0.1)|float16 mul by 0.1",
        "more calls: 1",
        "CANN would round the number to 16 bits, unless one operand is a float32 tensor.",
    ),
    Reason(
        "dropout b?float16",
        "more calls: 2",
        "CANN would round the share that is kept to 16 bits, and so scale by a wrong factor.",
    ),
    Reason(
        "(floor_divide|fmod|remainder) of integers",
        "more calls: 2",
        "dipu replaces divisors of 0, which must spoil their own elements and not stop the device.",
    ),
    Reason(
        "(fmod|remainder)( by a number)?",
        "more calls: [23]",
        "In float32, CANN's formula rounds the quotient and the product. So dipu uses float64.",
    ),
    Reason(
        "floor_divide( by a number)?",
        "more calls: (13|19)",
        "CANN floors a rounded quotient, so 1 // 0.1 is 10 where PyTorch has 9. dipu composes it.",
    ),
    Reason(
        r"interpolate \w+ \dd",
        "more calls: (9|20|28|31|58|88|98)",
        "These factors give no whole sizes. Some of CANN's kernels then take the sizes' ratio, and "
        "others round the factor to float32, which moves samples. So dipu composes the op.",
    ),
    Reason(
        "max_pool2d with indices",
        "more calls: 2",
        "PyTorch's indices are int64. On A2 these ops have int32, which torch_npu hands on.",
    ),
    Reason(
        "nll_loss(2d)? none",
        "more calls: 1",
        "CANN leaves the total weight unwritten, where PyTorch gives 0.",
    ),
    Reason(
        "ctc_loss.*",
        "more calls: 2",
        "CANN pads the rows of its second result. torch_npu hands that on, and dipu gives "
        "PyTorch's shape, so that either half can take another route.",
    ),
    Reason(
        "ids against a fraction",
        "more calls: 1",
        "CANN would compare in float64, on the chip's CPU. PyTorch compares in float32.",
    ),
    # Where dipu makes more calls for another reason.
    Reason(
        "sqrt of integers",
        "more calls: 1",
        "CANN would convert too, but to float64, in which only the chip's CPU computes.",
    ),
    Reason(
        "foreach .* on CANN 8.0",
        "more calls: 1",
        "These ops take their number from the device. torch_npu copies it there, and dipu fills.",
    ),
    Reason(
        "sum in place of a wider tensor",
        "more calls: 1",
        "dipu gives each vendor's kernel a result of the promoted dtype, and then converts that.",
    ),
    # Where dipu needs fewer calls.
    Reason(
        "attention with a float mask",
        "only .*|IsNegInf 0 type",
        "torch_npu decomposes this, and dipu gives CANN the mask as a bias.",
    ),
    Reason("attention causal", "only torch_npu: (InplaceOne|Triu)", "dipu keeps its triangle."),
    Reason(
        "fused adamw .*",
        r"Subs \d sizes|only dipu: Cat|only torch_npu: Subs",
        "dipu counts back the steps of all parameters together.",
    ),
    Reason("rms_norm", "only .*", "torch_npu decomposes F.rms_norm, and dipu has CANN fuse it."),
    Reason(
        "layer_norm bfloat16",
        "LayerNormBackward (9|10) type|only torch_npu: InplaceCopy",
        "CANN rounds the parameters' gradients itself, which saves converting them.",
    ),
    Reason(
        "adamw",
        "only dipu: ForeachAddcdivScalarV2|only torch_npu: Addcdiv",
        "Equal numbers in a list share a launch. torch_npu goes tensor by tensor.",
    ),
    Reason(
        "clip_grad_norm",
        "only dipu: ForeachMulScalar|only torch_npu: Mul",
        "This op takes its factor from the device. torch_npu goes tensor by tensor.",
    ),
    Reason(
        "scatter_add|index_add|last token",
        "only torch_npu: InplaceCopy",
        "torch_npu makes copies that the op does not need.",
    ),
    Reason(
        "set under a mask", "only torch_npu: InplaceFillScalar", "dipu passes the number itself."
    ),
]
