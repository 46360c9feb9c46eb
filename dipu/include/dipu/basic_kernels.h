/* The basic set: the kernels from which dipu composes PyTorch's other ops on the device.
 *
 * A vendor lists each like any other DipuKernel, with the schema given here. None is required:
 * each one brings more ops onto the device, and a kernel for an ATen op counts as well. A kernel
 * may decline any call, such as a code or a dtype that the chip lacks. dipu then offers the call
 * again with contiguous tensors, and with float32 for 16 bits, so only `copy` must take them all.
 *
 * What holds for all of them:
 * - The tensors are on the call's device and have at least one element. Their dtype is one
 *   that DipuDtype names, but not a complex one.
 * - A tensor may have any strides. A stride of 0 in an input repeats its elements.
 * - `out` arrives allocated, as the last argument. It shares no memory with an input, except that
 *   in the elementwise kernels it may be the very same elements.
 * - A "number" is a tensor of rank 0 with DIPU_TENSOR_ON_HOST, whose one double, int64 or bool the
 *   kernel reads before it returns.
 * - float16 and bfloat16 are computed in float32, and rounded once, to the nearest. Integers wrap.
 *   On bool, a sum or maximum is "or", and a product or minimum is "and".
 * - A maximum or minimum is NaN if any of its values is. */
#ifndef DIPU_BASIC_KERNELS_H
#define DIPU_BASIC_KERNELS_H

/* NOLINTBEGIN(performance-enum-size): this header is C. */

/* ---- Elementwise ----
 * All tensors but a number have the sizes of `out`, and unless said otherwise its dtype. */

/* Converts as a C cast does. Anything but 0 becomes true. A floating value that an integer dtype
 * cannot hold gives any value. */
#define DIPU_COPY_SCHEMA "dipu::copy(Tensor source, Tensor(a!) out) -> ()"

/* `value` is a number that the dtype of `out` can hold. */
#define DIPU_FILL_SCHEMA "dipu::fill(Tensor value, Tensor(a!) out) -> ()"

/* Writes 0, 1, 2 and so on. `out` has rank 1 and the dtype int64. */
#define DIPU_IOTA_SCHEMA "dipu::iota(Tensor(a!) out) -> ()"

/* Each is the function of that name in C's <math.h>, on floating dtypes. NEG and ABS also take
 * integers. NOT takes only those and bool, and flips each bit of the value. */
#define DIPU_UNARY_SCHEMA "dipu::unary(int code, Tensor x, Tensor(a!) out) -> ()"
typedef enum DipuUnary {
  DIPU_UNARY_NEG = 0,
  DIPU_UNARY_ABS = 1,
  DIPU_UNARY_NOT = 2,
  DIPU_UNARY_FLOOR = 3,
  DIPU_UNARY_CEIL = 4,
  DIPU_UNARY_TRUNC = 5,
  DIPU_UNARY_RINT = 6, /* Halves go to the even neighbour. */
  DIPU_UNARY_SQRT = 7,
  DIPU_UNARY_EXP = 8,
  DIPU_UNARY_EXPM1 = 9,
  DIPU_UNARY_LOG = 10,
  DIPU_UNARY_LOG1P = 11,
  DIPU_UNARY_LOG2 = 12,
  DIPU_UNARY_SIN = 13,
  DIPU_UNARY_COS = 14,
  DIPU_UNARY_TAN = 15,
  DIPU_UNARY_ASIN = 16,
  DIPU_UNARY_ACOS = 17,
  DIPU_UNARY_ATAN = 18,
  DIPU_UNARY_SINH = 19,
  DIPU_UNARY_COSH = 20,
  DIPU_UNARY_TANH = 21,
  DIPU_UNARY_ASINH = 22,
  DIPU_UNARY_ACOSH = 23,
  DIPU_UNARY_ATANH = 24,
  DIPU_UNARY_ERF = 25,
  DIPU_UNARY_ERFC = 26,
  DIPU_UNARY_LGAMMA = 27
} DipuUnary;

/* `y` may be a number. For a 16-bit `x` it is converted to float32, and otherwise to x's dtype. */
#define DIPU_BINARY_SCHEMA "dipu::binary(int code, Tensor x, Tensor y, Tensor(a!) out) -> ()"
typedef enum DipuBinary {
  DIPU_BINARY_ADD = 0,
  DIPU_BINARY_MUL = 1,
  DIPU_BINARY_MAX = 2,
  DIPU_BINARY_MIN = 3,
  DIPU_BINARY_SUB = 4, /* This and the next three are not asked of bool. */
  /* Integers divide towards zero. A divisor of 0 gives any value, and none may fault. */
  DIPU_BINARY_DIV = 5,
  DIPU_BINARY_FMOD = 6, /* What DIV towards zero leaves, for floating dtypes too. */
  DIPU_BINARY_POW = 7,  /* For integers, a negative power gives 0 unless x is 1 or -1. */
  /* Floating dtypes only, as in <math.h>. */
  DIPU_BINARY_ATAN2 = 8,
  DIPU_BINARY_COPYSIGN = 9,
  /* Integers and bool only. */
  DIPU_BINARY_AND = 10,
  DIPU_BINARY_OR = 11,
  DIPU_BINARY_XOR = 12,
  /* Integers only. A count outside the dtype's bits shifts them all out. The sign fills a right
   * shift. */
  DIPU_BINARY_SHIFT_LEFT = 13,
  DIPU_BINARY_SHIFT_RIGHT = 14
} DipuBinary;

/* `out` is bool. `y` has the dtype of `x`, or is a number that is first converted to it. */
#define DIPU_COMPARE_SCHEMA "dipu::compare(int code, Tensor x, Tensor y, Tensor(a!) out) -> ()"
typedef enum DipuCompare {
  DIPU_COMPARE_EQ = 0,
  DIPU_COMPARE_NE = 1,
  DIPU_COMPARE_LT = 2,
  DIPU_COMPARE_LE = 3,
  DIPU_COMPARE_GT = 4,
  DIPU_COMPARE_GE = 5
} DipuCompare;

/* Takes `x` where `condition`, a bool tensor, is true, and else `y`. */
#define DIPU_WHERE_SCHEMA "dipu::where(Tensor condition, Tensor x, Tensor y, Tensor(a!) out) -> ()"

/* Fills `out`, of rank 1 and the dtype int32, with independent random bits, which the pair from
 * `DipuCall::random` alone determines. */
#define DIPU_RANDOM_BITS_SCHEMA "dipu::random_bits(Generator? generator, Tensor(a!) out) -> ()"

/* ---- Along one dimension ----
 * `x` has rank 3, and the kernel works along the middle dimension. `code` is one of the first four
 * of DipuBinary. A floating sum of any length must be about as exact as a pairwise one. */

/* `out` has the dtype of `x` and its sizes, but 1 in the middle. */
#define DIPU_REDUCE_SCHEMA "dipu::reduce(int code, Tensor x, Tensor(a!) out) -> ()"

/* The same for MAX and MIN, but `out` gets the int64 place of the first such value, or of the
 * first NaN. */
#define DIPU_ARG_REDUCE_SCHEMA "dipu::arg_reduce(int code, Tensor x, Tensor(a!) out) -> ()"

/* Each element of `out` combines those of `x` up to its own place. */
#define DIPU_SCAN_SCHEMA "dipu::scan(int code, Tensor x, Tensor(a!) out) -> ()"

/* `out` gets the int64 places in the order of their values. Equal values keep their order, and NaN
 * is the greatest. */
#define DIPU_ARG_SORT_SCHEMA "dipu::arg_sort(bool descending, Tensor x, Tensor(a!) out) -> ()"

/* ---- By index ----
 * All tensors have one rank, of 1 or more. `index` is int64, and `dim` counts from 0. An index
 * outside the table, a negative one included, must touch no memory: the kernel returns
 * DIPU_INVALID, or its stream fails as CUDA's does after a device-side assertion. */

/* Like torch.gather: out[i][j] = table[i][index[i][j]] for `dim` 1. `out` has the sizes of
 * `index`, and so has `table` but along `dim`. */
#define DIPU_GATHER_SCHEMA "dipu::gather(Tensor table, int dim, Tensor index, Tensor(a!) out) -> ()"

/* The reverse: combines values[i][j] into out[i][index[i][j]], and leaves the rest of `out` alone.
 * `values` has the sizes of `index`, and so has `out` but along `dim`.
 * `code` is one of the first four of DipuBinary, or DIPU_SCATTER_REPLACE, with which any one of the
 * values for a place stays. Only that one is asked of float16 and bfloat16. */
#define DIPU_SCATTER_SCHEMA \
  "dipu::scatter(int code, Tensor values, int dim, Tensor index, Tensor(a!) out) -> ()"
#define DIPU_SCATTER_REPLACE (-1)

/* ---- Products ---- */

/* out[b] = x[b] @ y[b]. All three have rank 3 and one dtype. */
#define DIPU_MATMUL_SCHEMA "dipu::matmul(Tensor x, Tensor y, Tensor(a!) out) -> ()"

/* NOLINTEND(performance-enum-size) */

#endif /* DIPU_BASIC_KERNELS_H */
