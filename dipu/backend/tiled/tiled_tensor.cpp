#include "dipu/backend/tiled/tiled_tensor.h"

#include <stdexcept>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// Names a protected member.
struct TensorAccess : c10::TensorImpl {
  using TensorImpl::key_set_;
};

// Throws std::invalid_argument with the reason.
Tiling choose_tiling(DipuFormat format, c10::IntArrayRef sizes, c10::ScalarType dtype,
                     const Device& device) {
  const DipuFormatGroup* formats = vendor()->formats;
  if (formats == nullptr) {
    throw std::invalid_argument(concat("dipu's vendor ", vendor()->name, " has no tiled formats"));
  }
  Tiling tiling{lay_out(format, {sizes.data(), sizes.size()}, c10::elementSize(dtype)), dtype};
  DipuError error{};
  const DipuStatus status =
      formats->supports(device.ordinal(), format, static_cast<int32_t>(dtype), &error);
  if (status == DIPU_UNSUPPORTED) {
    throw std::invalid_argument(
        concat("dipu's vendor ", vendor()->name, " lacks that format: ", message_of(error)));
  }
  if (status != DIPU_OK) vendor().fail("say whether it has a format", status, error);
  return tiling;
}

c10::Storage tiled_storage(Tiling tiling, c10::DataPtr memory) {
  return {c10::make_intrusive<TiledStorage>(std::move(tiling), std::move(memory), device_memory())};
}

}  // namespace

bool can_tile(DipuFormat format, c10::IntArrayRef sizes, c10::ScalarType dtype,
              c10::Device device) {
  if (device.type() != device_type()) return false;
  try {
    choose_tiling(format, sizes, dtype, device_at(device.index()));
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

at::Tensor empty_tiled(DipuFormat format, c10::IntArrayRef sizes, c10::ScalarType dtype,
                       c10::Device device) {
  Stream& stream = current_stream_at(device.index());
  Tiling tiling;
  try {
    tiling = choose_tiling(format, sizes, dtype, stream.device());
  } catch (const std::invalid_argument& reason) {
    TORCH_CHECK(false, "Cannot cast a ", dtype, " tensor of shape ", sizes, " to ", name_of(format),
                ": ", reason.what(), ". Leave it in ND, which every device and op takes.");
  }
  c10::DataPtr memory = allocate_on(stream, tiling.bytes);
  at::Tensor tensor =
      contiguous_over(tiled_storage(std::move(tiling), std::move(memory)), dtype, sizes);
  match_key_to_storage(tensor);
  return tensor;
}

c10::Storage adopt_tiles(const c10::Storage& tiles, DipuFormat format, c10::IntArrayRef sizes,
                         c10::ScalarType dtype) {
  Tiling tiling = choose_tiling(format, sizes, dtype, device_at(tiles.device().index()));
  TORCH_INTERNAL_ASSERT(tiles.nbytes() == tiling.bytes);
  tiles.set_nbytes(0);
  return tiled_storage(std::move(tiling), tiles.set_data_ptr({nullptr, tiles.device()}));
}

at::Tensor tiles_of(const c10::Storage& storage) {
  const Tiling& tiling = *tiling_of(storage);
  c10::DataPtr memory(
      storage.mutable_data(), new c10::Storage(storage),
      [](void* owner) { delete static_cast<c10::Storage*>(owner); }, storage.device());
  return contiguous_over({c10::Storage::use_byte_size_t(), tiling.bytes, std::move(memory)},
                         tiling.dtype, tiling.sizes);
}

bool has_logical_shape(const at::Tensor& tiled) {
  const Tiling& tiling = *tiling_of(tiled);
  return tiled.scalar_type() == tiling.dtype && tiled.sizes().equals(tiling.logical_sizes);
}

void match_key_to_storage(const at::Tensor& tensor) {
  const bool is_tiled = tensor.has_storage() && tiling_of(tensor.storage()) != nullptr;
  c10::DispatchKeySet& keys = tensor.unsafeGetTensorImpl()->*&TensorAccess::key_set_;
  if (keys.has(kTiledKey) == is_tiled) return;  // Other threads may be reading the keys.
  keys = is_tiled ? keys | kTiledKeys : keys - kTiledKeys;
}

}  // namespace dipu::backend
