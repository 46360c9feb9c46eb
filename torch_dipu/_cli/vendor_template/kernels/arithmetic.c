#include "arithmetic.h"

#include <math.h>

bool can_combine(int64_t code, int32_t dtype) {
  if (can_reduce_by(code)) return true;
  if (code >= DIPU_BINARY_SUB && code <= DIPU_BINARY_POW) return dtype != DIPU_BOOL;
  if (code == DIPU_BINARY_ATAN2 || code == DIPU_BINARY_COPYSIGN) return is_floating(dtype);
  if (code >= DIPU_BINARY_AND && code <= DIPU_BINARY_XOR) return !is_floating(dtype);
  const bool shifts = code == DIPU_BINARY_SHIFT_LEFT || code == DIPU_BINARY_SHIFT_RIGHT;
  return shifts && !is_floating(dtype) && dtype != DIPU_BOOL;
}

/* The CPU faults on a divisor of 0, and on the least integer divided by -1. */
static int64_t quotient(int64_t a, int64_t b) {
  if (b == -1) return (Value){.bits = -(uint64_t)a}.integer;
  return b == 0 ? 0 : a / b;
}

static int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  uint64_t factor = (uint64_t)base;
  for (uint64_t rest = (uint64_t)exponent; rest != 0; rest >>= 1, factor *= factor) {
    if (rest & 1) result *= factor;
  }
  return (Value){.bits = result}.integer;
}

static int64_t shifted_right(int64_t a, uint64_t count) {
  if (count > 63) count = 63;
  return a < 0 ? ~(~a >> count) : a >> count;
}

/* Sets each of `x` to an expression of `a` and `b`. */
#define EACH(type, member, expression)  \
  for (int64_t i = 0; i < count; ++i) { \
    const type a = x[i].member;         \
    const type b = y[i].member;         \
    x[i].member = (expression);         \
  }                                     \
  return
#define REALS(expression) EACH(double, real, expression)
#define SIGNED(expression) EACH(int64_t, integer, expression)
#define WRAPPING(expression) EACH(uint64_t, bits, expression)

static void combine_reals(int64_t code, int64_t count, Value* restrict x, const Value* restrict y) {
  switch (code) {
    case DIPU_BINARY_ADD:
      REALS(a + b);
    case DIPU_BINARY_MUL:
      REALS(a * b);
    case DIPU_BINARY_MAX:
      REALS(a >= b || isnan(a) ? a : b);
    case DIPU_BINARY_MIN:
      REALS(a <= b || isnan(a) ? a : b);
    case DIPU_BINARY_SUB:
      REALS(a - b);
    case DIPU_BINARY_DIV:
      REALS(a / b);
    case DIPU_BINARY_FMOD:
      REALS(fmod(a, b));
    case DIPU_BINARY_POW:
      REALS(pow(a, b));
    case DIPU_BINARY_ATAN2:
      REALS(atan2(a, b));
    default:
      REALS(copysign(a, b));
  }
}

static void combine_integers(int64_t code, int64_t count, Value* x, const Value* y) {
  switch (code) {
    case DIPU_BINARY_ADD:
      WRAPPING(a + b);
    case DIPU_BINARY_MUL:
      WRAPPING(a * b);
    case DIPU_BINARY_MAX:
      SIGNED(a > b ? a : b);
    case DIPU_BINARY_MIN:
      SIGNED(a < b ? a : b);
    case DIPU_BINARY_SUB:
      WRAPPING(a - b);
    case DIPU_BINARY_DIV:
      SIGNED(quotient(a, b));
    case DIPU_BINARY_FMOD:
      SIGNED(b == 0 || b == -1 ? 0 : a % b);
    case DIPU_BINARY_POW:
      SIGNED(power(a, b));
    case DIPU_BINARY_AND:
      WRAPPING(a & b);
    case DIPU_BINARY_OR:
      WRAPPING(a | b);
    case DIPU_BINARY_XOR:
      WRAPPING(a ^ b);
    case DIPU_BINARY_SHIFT_LEFT:
      WRAPPING(b > 63 ? 0 : a << b);
    default:
      SIGNED(shifted_right(a, (uint64_t)b));
  }
}

void combine(int64_t code, int32_t dtype, int64_t count, Value* x, const Value* y) {
  if (is_floating(dtype)) {
    combine_reals(code, count, x, y);
  } else {
    combine_integers(code, count, x, y);
  }
}
