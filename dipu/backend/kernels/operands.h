// Which tensors a vendor's kernel can be given, and new ones for it to fill.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/memory/storage.h"

namespace dipu::backend {

inline bool is_real_floating(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
         dtype == at::kBFloat16;
}

// Whether it has no keys but those of any dense tensor, and `more`.
inline bool has_only_keys(const at::Tensor& tensor, c10::DispatchKeySet more) {
  constexpr c10::DispatchKeySet kUsual = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                         c10::autocast_dispatch_keyset |
                                         c10::DispatchKeySet(c10::DispatchKey::Dense);
  return has_only(tensor.key_set(), kUsual | more);
}

// Whether the tensor's memory simply holds its values, all inside its storage.
inline bool is_plain(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return has_only_keys(tensor, {}) && impl.unsafe_storage() &&
         bytes_reached(impl) <= impl.unsafe_storage().nbytes();
}

// The current stream of the call's device, if the kernel works there and `vendor.h` can describe
// every argument.
Stream* stream_for(const VendorKernel& kernel, const c10::OperatorHandle& op,
                   const ArgumentRoles& roles, c10::ArrayRef<c10::IValue> arguments);

// Whether the two have the same sizes, and their elements the same distances from the first.
inline bool is_laid_out_alike(const at::Tensor& one, const at::Tensor& other) {
  const c10::IntArrayRef sizes = one.sizes();
  const c10::IntArrayRef other_sizes = other.sizes();
  if (sizes.size() != other_sizes.size()) return false;
  const c10::IntArrayRef strides = one.strides();
  const c10::IntArrayRef other_strides = other.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != other_sizes[dim]) return false;
    if (sizes[dim] > 1 && strides[dim] != other_strides[dim]) return false;
  }
  return true;
}

// Contiguous if `strides` is empty.
at::Tensor new_tensor(Stream& stream, at::ScalarType dtype, c10::IntArrayRef sizes,
                      c10::IntArrayRef strides = {});

}  // namespace dipu::backend
