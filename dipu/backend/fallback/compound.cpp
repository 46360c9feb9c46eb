#include "dipu/backend/fallback/compound.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/quantized/QTensorImpl.h>
#include <c10/core/DeviceGuard.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/storage.h"

namespace dipu::backend {
namespace {

using at::native::NestedTensorImpl;

template <typename Impl>
Impl& impl_of(const at::Tensor& tensor) {
  return *static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

bool is_compressed(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::SparseCsr);
}

at::PerChannelAffineQuantizer* by_channel(const at::Tensor& quantized) {
  return dynamic_cast<at::PerChannelAffineQuantizer*>(
      impl_of<at::QTensorImpl>(quantized).quantizer().get());
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  return contiguous_over(tensor.storage(), at::kByte,
                         {static_cast<int64_t>(tensor.storage().nbytes())});
}

void reassemble_quantized(const at::Tensor& target, const at::Tensor& model,
                          const std::vector<at::Tensor>& parts) {
  auto& quantized = impl_of<at::QTensorImpl>(target);
  const at::PerChannelAffineQuantizer* channels = by_channel(model);
  quantized.set_quantizer_(channels == nullptr
                               ? impl_of<at::QTensorImpl>(model).quantizer()
                               : at::make_per_channel_affine_quantizer(
                                     parts[0], parts[1], channels->axis(), model.scalar_type()));
  quantized.set_storage_keep_dtype(parts.back().storage());
  quantized.set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
}

}  // namespace

std::vector<at::Tensor> parts_of(const at::Tensor& compound) {
  if (compound.is_quantized()) {
    const at::PerChannelAffineQuantizer* channels = by_channel(compound);
    if (channels == nullptr) return {bytes_of(compound)};
    return {channels->scales(), channels->zero_points(), bytes_of(compound)};
  }
  if (compound.is_nested()) {
    return {impl_of<NestedTensorImpl>(compound).get_unsafe_storage_as_tensor()};
  }
  if (compound.is_sparse()) {
    const auto& sparse = impl_of<at::SparseTensorImpl>(compound);
    return {sparse.indices(), sparse.values()};
  }
  TORCH_CHECK_NOT_IMPLEMENTED(is_compressed(compound), "Tensors of layout ", compound.layout(),
                              " cannot be on the device. Move the op's inputs to the CPU.");
  const auto& sparse = impl_of<at::SparseCsrTensorImpl>(compound);
  return {sparse.compressed_indices(), sparse.plain_indices(), sparse.values()};
}

at::Tensor assemble(const at::Tensor& model, const std::vector<at::Tensor>& parts) {
  const c10::Device device = parts.back().device();
  if (model.is_quantized()) {
    at::Tensor quantized = at::detail::make_tensor<at::QTensorImpl>(
        c10::Storage(parts.back().storage()), keys_for(c10::DispatchKey::Quantized, device),
        model.dtype(), nullptr);
    reassemble_quantized(quantized, model, parts);
    return quantized;
  }
  if (model.is_nested()) {
    // The description stays on the CPU, but a kernel may have allocated it in device memory.
    const auto& nested = impl_of<NestedTensorImpl>(model);
    const c10::DispatchKeySet keys = keys_for(c10::DispatchKey::NestedTensor, device)
                                         .add(c10::DispatchKey::AutogradNestedTensor);
    return at::detail::make_tensor<NestedTensorImpl>(
        c10::Storage(parts.back().storage()), keys, parts.back().dtype(),
        nested.get_nested_sizes().clone(), nested.get_nested_strides().clone(),
        nested.get_storage_offsets().clone());
  }
  const c10::DeviceGuard sparse_tensors_start_on_the_current_device(device);
  at::Tensor sparse = model.is_sparse()
                          ? at::detail::make_tensor<at::SparseTensorImpl>(
                                keys_for(c10::DispatchKey::Sparse, device), model.dtype())
                          : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                keys_for(c10::DispatchKey::SparseCsr, device), device,
                                model.layout(), model.dtype());
  reassemble(sparse, model, parts);
  sparse._set_conj(model.is_conj());
  sparse._set_neg(model.is_neg());
  return sparse;
}

void reassemble(const at::Tensor& target, const at::Tensor& model,
                const std::vector<at::Tensor>& parts) {
  if (target.is_quantized()) {
    reassemble_quantized(target, model, parts);
  } else if (target.is_sparse()) {
    const auto& description = impl_of<at::SparseTensorImpl>(model);
    auto& sparse = impl_of<at::SparseTensorImpl>(target);
    sparse.raw_resize_(description.sparse_dim(), description.dense_dim(), model.sizes());
    sparse.set_indices_and_values_unsafe(parts[0], parts[1]);
    sparse.set_coalesced(description.coalesced());
  } else if (is_compressed(target)) {
    auto& sparse = impl_of<at::SparseCsrTensorImpl>(target);
    sparse.set_layout(model.layout());
    sparse.set_member_tensors(parts[0], parts[1], parts[2], model.sizes());
  }
}

}  // namespace dipu::backend
