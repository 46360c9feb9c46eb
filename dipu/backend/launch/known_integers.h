// Lengths and the like, which every layer of a model needs on the CPU. Only the first must wait.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace dipu::backend {

// The values of a device tensor of one dimension. They are kept until a launch writes to its
// memory, which PyTorch's version counters would miss under inference mode and through `.data`.
// Thread-safe.
std::vector<int64_t> read_integers(const at::Tensor& tensor);

// For work that may write memory without being a launch, as collectives and graphs do.
void forget_integers_in(const at::Tensor& tensor);
void forget_integers_at(const void* address, size_t bytes);

}  // namespace dipu::backend
