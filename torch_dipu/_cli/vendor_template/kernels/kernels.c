/* The list that dipu reads. Kernels for ATen ops go here too, under PyTorch's schemas. */
#include "kernels.h"

#define KERNEL(text, function) \
  (&(const DipuKernel){.struct_size = sizeof(DipuKernel), .schema = (text), .run = (function)})

/* Declarations go here. */

static const DipuKernel* const kKernels[] = {
    /* Elementwise. */
    KERNEL(DIPU_COPY_SCHEMA, run_copy),
    KERNEL(DIPU_FILL_SCHEMA, run_fill),
    KERNEL(DIPU_IOTA_SCHEMA, run_iota),
    KERNEL(DIPU_WHERE_SCHEMA, run_where),
    KERNEL(DIPU_UNARY_SCHEMA, run_unary),
    KERNEL(DIPU_BINARY_SCHEMA, run_binary),
    KERNEL(DIPU_COMPARE_SCHEMA, run_compare),
    KERNEL(DIPU_RANDOM_BITS_SCHEMA, run_random_bits),

    /* Along one dimension. */
    KERNEL(DIPU_REDUCE_SCHEMA, run_reduce),
    KERNEL(DIPU_ARG_REDUCE_SCHEMA, run_arg_reduce),
    KERNEL(DIPU_SCAN_SCHEMA, run_scan),
    KERNEL(DIPU_ARG_SORT_SCHEMA, run_arg_sort),

    /* By index. */
    KERNEL(DIPU_GATHER_SCHEMA, run_gather),
    KERNEL(DIPU_SCATTER_SCHEMA, run_scatter),

    /* Products. */
    KERNEL(DIPU_MATMUL_SCHEMA, run_matmul),

    /* More kernels go here. */
};

static const DipuKernel* kernel(size_t index) {
  return index < sizeof(kKernels) / sizeof(kKernels[0]) ? kKernels[index] : NULL;
}

static DipuStatus supports(int32_t device, const DipuKernel* kernel, DipuError* error) {
  (void)device, (void)kernel, (void)error;
  /* Driver: give DIPU_UNSUPPORTED if this device's model or library lacks the kernel. */
  return DIPU_OK;
}

const DipuKernelGroup kernel_group = {sizeof(DipuKernelGroup), kernel, supports};
