// Sparse, nested and quantized tensors, seen as dense parts and a description.
#pragma once

#include <vector>

#include "dipu/backend/base/torch_names.h"

namespace dipu::backend {

inline bool is_compound(const at::Tensor& tensor) {
  return tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized();
}

// The dense tensors that hold its data on its device: indices and values, or a whole buffer
// after any scales and zero points.
std::vector<at::Tensor> parts_of(const at::Tensor& compound);

// A tensor described like `model` over other parts, and on their device.
at::Tensor assemble(const at::Tensor& model, const std::vector<at::Tensor>& parts);

// Gives `target` the description of `model` and these parts. Nested tensors are only ever
// written through their buffer, so they are left as they are.
void reassemble(const at::Tensor& target, const at::Tensor& model,
                const std::vector<at::Tensor>& parts);

}  // namespace dipu::backend
