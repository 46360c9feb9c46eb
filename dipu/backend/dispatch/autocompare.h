// DIPU_AUTOCOMPARE_OPS_LIST.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace dipu::backend {

// Calls `attempt`, which is a step's `try_run` on `stack`. If the step takes the call, `reference`
// makes it again on copies and without kernels, in float64 unless the dtype is part of the op's
// meaning. A line on stdout says for each result and argument whether the two agree.
bool try_run_compared(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                      c10::function_ref<bool()> attempt,
                      c10::function_ref<void(torch::jit::Stack&)> reference);

}  // namespace dipu::backend
