// DIPU_AUTOCOMPARE_OPS_LIST.
#pragma once

#include <c10/util/FunctionRef.h>

#include "dipu/backend/kernels/planner.h"

namespace dipu::backend {

// Like `route.try_run`. If the kernel takes the call, `reference` makes it again on copies and
// without kernels, in float64 unless the dtype is part of the op's meaning. A line on stdout says
// for each result and argument whether the two agree.
bool try_run_compared(const KernelRoute& route, torch::jit::Stack& stack,
                      c10::function_ref<void(torch::jit::Stack&)> reference);

}  // namespace dipu::backend
