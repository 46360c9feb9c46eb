// Empty CPU tensor and storage objects, reused within a thread. Building new ones for every
// argument would cost more than a tiny op does.
#pragma once

#include <ATen/core/Tensor.h>

namespace dipu::backend {

using StoragePointer = c10::intrusive_ptr<c10::StorageImpl>;

// A dense CPU tensor with no storage and arbitrary geometry.
at::Tensor take_tensor_shell();
// A CPU storage with no memory.
StoragePointer take_storage_shell();

// Each keeps the object only if the caller was its last user.
void return_tensor_shell(at::Tensor tensor) noexcept;
void return_storage_shell(StoragePointer storage) noexcept;

}  // namespace dipu::backend
