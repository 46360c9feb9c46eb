#pragma once

#include <ATen/core/Tensor.h>

#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// A resizable storage on the stream's device.
c10::Storage new_storage(Stream& stream, size_t bytes);

// A dense tensor on the storage's device.
at::Tensor contiguous_over(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes);

// Moves a device storage to a new block, keeping the bytes that fit.
void resize_storage(c10::StorageImpl& storage, size_t bytes);

// How many bytes its storage must have.
inline size_t bytes_reached(const c10::TensorImpl& tensor) {
  if (tensor.numel() == 0) return 0;
  int64_t span = tensor.numel();
  if (!tensor.is_contiguous()) {
    const c10::IntArrayRef sizes = tensor.sizes();
    const c10::IntArrayRef strides = tensor.strides();
    span = 1;
    for (size_t dim = 0; dim < sizes.size(); ++dim) span += (sizes[dim] - 1) * strides[dim];
  }
  return (tensor.storage_offset() + span) * tensor.itemsize();
}

}  // namespace dipu::backend
