#include "dipu/backend/fallback/shell_pool.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/SmallVector.h>

namespace dipu::backend {
namespace {

constexpr size_t kShelfSize = 16;

struct Shelves {
  c10::SmallVector<at::Tensor, kShelfSize> tensors;
  c10::SmallVector<StoragePointer, kShelfSize> storages;
};

// In a shared library each use of a thread's variable is a call, and two if it has a destructor.
Shelves& shelves() {
  thread_local Shelves* known = nullptr;
  if (known == nullptr) [[unlikely]] {
    thread_local Shelves owned;
    known = &owned;
  }
  return *known;
}

}  // namespace

at::Tensor take_tensor_shell() {
  auto& tensors = shelves().tensors;
  if (!tensors.empty()) return tensors.pop_back_val();
  const c10::InferenceMode usable_in_any_mode(false);
  return at::detail::make_tensor<c10::TensorImpl>(c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                  caffe2::TypeMeta::Make<float>(), at::kCPU);
}

StoragePointer take_storage_shell() {
  auto& storages = shelves().storages;
  if (!storages.empty()) return storages.pop_back_val();
  return c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(), 0,
                                               c10::DataPtr(nullptr, at::kCPU),
                                               c10::GetCPUAllocator(), /*resizable=*/true);
}

void return_tensor_shell(at::Tensor tensor) noexcept {
  auto& tensors = shelves().tensors;
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (tensor.use_count() != 1 || tensor.weak_use_count() != 1 || impl->is_wrapped_number() ||
      impl->is_conj() || impl->is_neg() || tensors.size() == kShelfSize) {
    return;
  }
  impl->release_resources();
  tensors.push_back(std::move(tensor));
}

void return_storage_shell(StoragePointer storage) noexcept {
  auto& storages = shelves().storages;
  if (storage.use_count() != 1 || storage.weak_use_count() != 1 || storages.size() == kShelfSize)
    return;
  storage->set_data_ptr_noswap(c10::DataPtr(nullptr, at::kCPU));
  storages.push_back(std::move(storage));
}

}  // namespace dipu::backend
