// Ops that create tensors or change which memory they cover, and the most common views.
#include <ATen/EmptyTensor.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/Allocator.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/storage.h"

namespace dipu::backend {
namespace {

using c10::IntArrayRef;
using std::optional;

// Makes the device that a factory was asked for the current one.
class FactoryDevice {
 public:
  FactoryDevice(optional<c10::Device> device, optional<bool> pin_memory) {
    TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
    set_current_device_index(device_at(device ? device->index() : -1).index());
  }
  ~FactoryDevice() { set_current_device_index(previous_); }
  FactoryDevice(const FactoryDevice&) = delete;
  FactoryDevice& operator=(const FactoryDevice&) = delete;

 private:
  int previous_ = current_device_index();
};

bool fills_new_memory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

Tensor filled_if_deterministic(Tensor tensor) {
  if (fills_new_memory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

Tensor empty(IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
             optional<c10::Device> device, optional<bool> pin_memory,
             optional<at::MemoryFormat> format) {
  const FactoryDevice current(device, pin_memory);
  return filled_if_deterministic(at::detail::empty_generic(size, device_memory(), dense_keys(),
                                                           c10::dtype_or_default(dtype), format));
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<at::ScalarType> dtype,
                     optional<at::Layout> /*layout*/, optional<c10::Device> device,
                     optional<bool> pin_memory) {
  const FactoryDevice current(device, pin_memory);
  return filled_if_deterministic(at::detail::empty_strided_generic(
      size, stride, device_memory(), dense_keys(), c10::dtype_or_default(dtype)));
}

// Autograd's stand-in for zeros, which has a shape and no memory.
Tensor zero_tensor(IntArrayRef size, optional<at::ScalarType> dtype,
                   optional<at::Layout> /*layout*/, optional<c10::Device> device,
                   optional<bool> pin_memory) {
  const FactoryDevice current(device, pin_memory);
  at::native::ZeroTensorAllocator no_memory(label_of(device_at(-1)));
  const Tensor zeros =
      at::detail::empty_generic(size, &no_memory, dense_keys().add(c10::DispatchKey::ZeroTensor),
                                c10::dtype_or_default(dtype), std::nullopt);
  zeros.storage().unsafeGetStorageImpl()->set_allocator(device_memory());
  return zeros;
}

// ATen's CPU kernels for `resize_` and `set_` are device-neutral but for growing the storage, so
// that is done here first. With no strides, the tensor is contiguous.
void grow(const c10::Storage& storage, const Tensor& tensor, int64_t offset, IntArrayRef size,
          IntArrayRef stride) {
  at::detail::check_size_nonnegative(size);
  if (c10::multiply_integers(size) == 0 || offset < 0) return;
  const size_t bytes =
      stride.size() == size.size()
          ? at::detail::computeStorageNbytes(size, stride, tensor.itemsize(), offset)
          : at::detail::computeStorageNbytesContiguous(size, tensor.itemsize(), offset);
  if (bytes > storage.nbytes()) resize_storage(*storage.unsafeGetStorageImpl(), bytes);
}

const Tensor& resize(const Tensor& self, IntArrayRef size, optional<at::MemoryFormat> format) {
  const auto bytes_before = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != size) grow(self.storage(), self, self.storage_offset(), size, {});
  at::native::resize_(self, size, format);
  if (fills_new_memory()) at::native::fill_resize_deterministic_(self, bytes_before);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

Tensor& set_storage_at(Tensor& self, c10::Storage storage, int64_t offset, IntArrayRef size,
                       IntArrayRef stride) {
  if (storage.device() == self.device()) grow(storage, self, offset, size, stride);
  return at::native::set_storage_cpu_(self, std::move(storage), offset, size, stride);
}

Tensor& set_storage(Tensor& self, c10::Storage storage) {
  return at::native::set_(self, std::move(storage));
}

Tensor& set_empty(Tensor& self) {
  return set_storage_at(self, new_storage(current_stream_at(self.device().index()), 0), 0, {0}, {});
}

// The copy is made at once. PyTorch's copy-on-write cannot hand a block back to its last writer,
// and would hide it from `record_stream`, from graphs and from other processes.
Tensor lazy_clone(const Tensor& self) {
  const Tensor bytes = at::empty({0}, self.options().dtype(at::kByte)).set_(self.storage()).clone();
  Tensor copy = at::empty({0}, self.options());
  copy.set_(bytes.storage(), self.storage_offset(), self.sizes(), self.strides());
  copy._set_conj(self.is_conj());
  copy._set_neg(self.is_neg());
  return copy;
}

void record_stream(Tensor& self, c10::Stream stream) {
  record_use(self.storage().data_ptr(), from_torch(stream));
}

void add_storage_adapters(Adapters& adapters) {
  const Adapter how{.reason = "It only allocates memory, or changes which memory a tensor covers."};
  adapters.add<kOnDevice, empty>({"empty.memory_format"}, how);
  adapters.add<kOnDevice, empty_strided>({"empty_strided"}, how);
  adapters.add<kOnDevice, zero_tensor>({"_efficientzerotensor"}, how);
  adapters.add<kOnDevice, resize>({"resize_"}, how);
  adapters.add<kOnDevice, set_empty>({"set_"}, how);
  adapters.add<kOnDevice, set_storage>({"set_.source_Storage"}, how);
  adapters.add<kOnDevice, set_storage_at>({"set_.source_Storage_storage_offset"}, how);
  adapters.add<kOnDevice, at::native::set_tensor_>({"set_.source_Tensor"}, how);
  adapters.add<kOnDevice, lazy_clone>({"_lazy_clone"}, how);
  adapters.add<kOnDevice, record_stream>({"record_stream"}, how);
  adapters.add<kOnDevice, at::native::as_strided_tensorimpl>({"as_strided"}, how);
  adapters.add<kOnDevice, at::native::view>({"view"}, how);
  adapters.add<kOnDevice, at::native::_reshape_alias>({"_reshape_alias"}, how);
}
const AdapterFile kStorageAdapters(add_storage_adapters);

}  // namespace
}  // namespace dipu::backend
