/* The basic set, as loops on the CPU. dipu/basic_kernels.h has each one's arguments and rules.
 *
 * Replace each part marked "Driver:" with work that is queued on `call->stream`. Until a kernel has
 * the chip's call for some code or dtype, it can decline those. */
#ifndef KERNELS_H_
#define KERNELS_H_

#include <stdio.h>

#include "dipu/basic_kernels.h"
#include "dipu/vendor.h"

DipuStatus run_copy(const DipuCall* call, DipuError* error);
DipuStatus run_fill(const DipuCall* call, DipuError* error);
DipuStatus run_iota(const DipuCall* call, DipuError* error);
DipuStatus run_where(const DipuCall* call, DipuError* error);
DipuStatus run_unary(const DipuCall* call, DipuError* error);
DipuStatus run_binary(const DipuCall* call, DipuError* error);
DipuStatus run_compare(const DipuCall* call, DipuError* error);
DipuStatus run_random_bits(const DipuCall* call, DipuError* error);
DipuStatus run_reduce(const DipuCall* call, DipuError* error);
DipuStatus run_arg_reduce(const DipuCall* call, DipuError* error);
DipuStatus run_scan(const DipuCall* call, DipuError* error);
DipuStatus run_arg_sort(const DipuCall* call, DipuError* error);
DipuStatus run_gather(const DipuCall* call, DipuError* error);
DipuStatus run_scatter(const DipuCall* call, DipuError* error);
DipuStatus run_matmul(const DipuCall* call, DipuError* error);

/* dipu then computes the op in another way. Nothing may have been written yet. */
static inline DipuStatus decline(DipuError* error, int64_t code, const DipuTensor* tensor) {
  (void)snprintf(error->message, sizeof(error->message), "the chip lacks code %d for dtype %d",
                 (int)code, tensor->dtype);
  return DIPU_UNSUPPORTED;
}

#endif /* KERNELS_H_ */
