/* Functions of one element. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): strict C hides lgamma_r without it. */
#define _DEFAULT_SOURCE
#include <math.h>

#include "kernels.h"
#include "walk.h"

static double negate(double x) { return -x; }

/* lgamma itself writes a global, and kernels run on several threads. */
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }

static double (*const kFunctions[])(double) = {
    [DIPU_UNARY_NEG] = negate,  [DIPU_UNARY_ABS] = fabs,    [DIPU_UNARY_FLOOR] = floor,
    [DIPU_UNARY_CEIL] = ceil,   [DIPU_UNARY_TRUNC] = trunc, [DIPU_UNARY_RINT] = rint,
    [DIPU_UNARY_SQRT] = sqrt,   [DIPU_UNARY_EXP] = exp,     [DIPU_UNARY_EXPM1] = expm1,
    [DIPU_UNARY_LOG] = log,     [DIPU_UNARY_LOG1P] = log1p, [DIPU_UNARY_LOG2] = log2,
    [DIPU_UNARY_SIN] = sin,     [DIPU_UNARY_COS] = cos,     [DIPU_UNARY_TAN] = tan,
    [DIPU_UNARY_ASIN] = asin,   [DIPU_UNARY_ACOS] = acos,   [DIPU_UNARY_ATAN] = atan,
    [DIPU_UNARY_SINH] = sinh,   [DIPU_UNARY_COSH] = cosh,   [DIPU_UNARY_TANH] = tanh,
    [DIPU_UNARY_ASINH] = asinh, [DIPU_UNARY_ACOSH] = acosh, [DIPU_UNARY_ATANH] = atanh,
    [DIPU_UNARY_ERF] = erf,     [DIPU_UNARY_ERFC] = erfc,   [DIPU_UNARY_LGAMMA] = log_gamma,
};

static bool has_unary(int64_t code, int32_t dtype) {
  if (code == DIPU_UNARY_NOT) return !is_floating(dtype);
  if (code == DIPU_UNARY_NEG || code == DIPU_UNARY_ABS) return dtype != DIPU_BOOL;
  return code > DIPU_UNARY_NOT && code <= DIPU_UNARY_LGAMMA && is_floating(dtype);
}

static uint64_t of_integer(int64_t code, int32_t dtype, Value x) {
  if (code == DIPU_UNARY_NOT) return dtype == DIPU_BOOL ? !x.bits : ~x.bits;
  return code == DIPU_UNARY_NEG || x.integer < 0 ? -x.bits : x.bits;
}

DipuStatus run_unary(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  if (!has_unary(code, x->dtype)) return decline(error, code, x);
  /* Driver: the library's function for `code`. */
  Walk walk;
  start_walk(&walk, 2, (const DipuTensor*[]){x, out});
  while (next_rows(&walk)) {
    Value values[kBlock];
    load(walk.rows[0], walk.count, values);
    if (is_floating(x->dtype)) {
      for (int64_t i = 0; i < walk.count; ++i) values[i].real = kFunctions[code](values[i].real);
    } else {
      for (int64_t i = 0; i < walk.count; ++i) {
        values[i].bits = of_integer(code, x->dtype, values[i]);
      }
    }
    store(walk.rows[1], walk.count, values);
  }
  return DIPU_OK;
}
