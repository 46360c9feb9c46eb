#include "dipu/backend/memory/storage.h"

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/runtime/transfer.h"

namespace dipu::backend {

c10::Storage new_storage(Stream& stream, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, allocate_on(stream, bytes), device_memory(),
          /*resizable=*/true};
}

at::Tensor contiguous_over(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes) {
  const c10::DispatchKeySet keys = keys_for(c10::DispatchKey::Dense, storage.device());
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys,
                                                               c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

void resize_storage(c10::StorageImpl& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  Stream& stream = current_stream_at(storage.device().index());
  c10::DataPtr memory = allocate_on(stream, bytes);
  const size_t kept = storage.data() != nullptr ? std::min(bytes, storage.nbytes()) : 0;
  if (kept > 0 && is_capturing(stream)) {
    recorder().record_move(stream, storage, memory.mutable_get(), kept);
  } else if (kept > 0) {
    copy_queued(stream, DIPU_COPY_WITHIN_DEVICE, memory.mutable_get(), storage.data(), kept);
    record_use(storage.data_ptr(), stream);
  }
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(bytes);
}

}  // namespace dipu::backend
