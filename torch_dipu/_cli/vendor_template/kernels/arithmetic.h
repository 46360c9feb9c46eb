/* The codes of DipuBinary, which the elementwise, reducing and scattering kernels share. */
#ifndef ARITHMETIC_H_
#define ARITHMETIC_H_

#include "dipu/basic_kernels.h"
#include "rows.h"

static inline bool can_reduce_by(int64_t code) {
  return code >= DIPU_BINARY_ADD && code <= DIPU_BINARY_MIN;
}

bool can_combine(int64_t code, int32_t dtype);
/* Replaces each of `x` with its result. The two arrays do not overlap. */
void combine(int64_t code, int32_t dtype, int64_t count, Value* x, const Value* y);

#endif /* ARITHMETIC_H_ */
