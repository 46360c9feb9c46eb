#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace dipu::backend {

// Gives `kernel` contiguous copies of the other tensors that it writes, and copies them back. The
// stack ends in `op`'s arguments, which `kernel` replaces by the results.
void run_on_contiguous(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> kernel);

}  // namespace dipu::backend
