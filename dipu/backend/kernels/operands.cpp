#include "dipu/backend/kernels/operands.h"

#include <ATen/EmptyTensor.h>

#include "dipu/backend/base/tiling.h"
#include "dipu/backend/launch/common_device.h"

namespace dipu::backend {
namespace {

bool is_describable(const VendorKernel& kernel, const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return !tensor.defined() || is_plain(tensor) ||
           (kernel.has(DIPU_KERNEL_TAKES_FORMATS) && tiling_of(tensor) != nullptr &&
            has_only_keys(tensor, kTiledKeys));
  }
  if (value.isList()) {
    return std::ranges::all_of(
        value.toListRef(), [&](const c10::IValue& item) { return is_describable(kernel, item); });
  }
  return value.isNone() || value.isBool() || value.isInt() || value.isDouble() ||
         value.isComplexDouble() || value.isString() || value.isGenerator() || value.isDevice();
}

}  // namespace

Stream* stream_for(const VendorKernel& kernel, const c10::OperatorHandle& op,
                   const ArgumentRoles& roles, c10::ArrayRef<c10::IValue> arguments) {
  CommonDevice device(roles);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_describable(kernel, arguments[i])) return nullptr;
    device.see(i, arguments[i]);
  }
  if (!device.is_named() || device.has_stray()) return nullptr;
  Stream& stream = device.stream_for(op);
  // A number to fill with may lie on any device.
  bool is_reachable = true;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      is_reachable &= tensor.is_cpu() || tensor.device() == label_of(stream.device());
    });
  }
  return is_reachable && kernel.works_on(stream.device()) ? &stream : nullptr;
}

at::Tensor new_tensor(Stream& stream, at::ScalarType dtype, c10::IntArrayRef sizes,
                      c10::IntArrayRef strides) {
  const size_t item = c10::elementSize(dtype);
  const size_t bytes = strides.empty() ? at::detail::computeStorageNbytesContiguous(sizes, item)
                                       : at::detail::computeStorageNbytes(sizes, strides, item);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      new_storage(stream, bytes), dense_keys(), c10::scalarTypeToTypeMeta(dtype));
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  strides.empty() ? impl.set_sizes_contiguous(sizes) : impl.set_sizes_and_strides(sizes, strides);
  return tensor;
}

}  // namespace dipu::backend
