// The types of PyTorch's that most of the backend works with.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

namespace dipu::backend {

using at::Tensor;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using torch::jit::Stack;

}  // namespace dipu::backend
