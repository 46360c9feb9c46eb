#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dipu::backend {

// Calls the op with an ordinary stand-in for each tiled tensor, and copies back those that it
// writes. Autograd records the copies and saves the stand-ins, so no backward meets a format.
void run_on_logical_values(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           bool reads_first_argument);

// Whether autograd follows this tensor now, backwards or forwards.
bool is_differentiated(const at::Tensor& tensor);

}  // namespace dipu::backend
