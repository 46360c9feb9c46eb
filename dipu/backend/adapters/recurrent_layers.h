#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace dipu::backend {

// Runs `lstm`, `gru`, `rnn_tanh` or `rnn_relu` a whole sequence at a time, with its gradient. False
// if the call is left to PyTorch's composite, which goes a cell at a time.
bool try_run_whole_sequences(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace dipu::backend
