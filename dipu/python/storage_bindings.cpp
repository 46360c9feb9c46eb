// Device storages: plain, shared with other processes, and tiled.
#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/export.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/backend/tiled/conversion.h"
#include "dipu/backend/tiled/hook.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

// The format, dtype and logical shape, and the size of the memory. None for an ordinary storage.
py::object describe_tiling(const c10::Storage& storage) {
  const backend::Tiling* tiling = backend::tiling_of(storage);
  if (tiling == nullptr) return py::none();
  return py::make_tuple(static_cast<int>(tiling->format), tiling->dtype,
                        py::tuple(py::cast(tiling->logical_sizes)), tiling->bytes);
}

}  // namespace

void bind_storages(py::module_& module) {
  module.def("new_storage", [](int index, size_t bytes) {
    return backend::new_storage(backend::current_stream_at(index), bytes);
  });
  module.def("resize_storage", [](const c10::Storage& storage, size_t bytes) {
    backend::resize_storage(*storage.unsafeGetStorageImpl(), bytes);
  });
  module.def("storage_bytes", [](const c10::Storage& storage) {
    std::string bytes(backend::occupied_bytes(*storage.unsafeGetStorageImpl()), '\0');
    const Stream& stream = backend::current_stream_at(storage.device().index());
    stream.device().synchronize();
    copy_blocking(stream, DIPU_COPY_DEVICE_TO_HOST, bytes.data(), storage.data(), bytes.size());
    return py::bytes(bytes);
  });
  module.def("export_storage", [](const c10::Storage& storage) {
    return py::bytes(backend::export_storage(*storage.unsafeGetStorageImpl()));
  });
  module.def("open_exported_storage", backend::open_exported_storage);

  module.def("set_tiling_hook", backend::set_tiling_hook);
  module.def("tiling_of", describe_tiling);
  module.def("is_tiled", [](const at::Tensor& tensor) {
    return tensor.has_storage() && backend::tiling_of(tensor) != nullptr;
  });
  module.def(
      "cast_tiling",
      [](const at::Tensor& tensor, int format) {
        return backend::cast_tiling(tensor, static_cast<DipuFormat>(format));
      },
      Unlocked());
  module.def(
      "copy_of_tiles",
      [](const at::Tensor& tiled) {
        TORCH_INTERNAL_ASSERT(backend::tiling_of(tiled) != nullptr);
        return backend::tiles_of(tiled.storage()).clone();
      },
      Unlocked());
  module.def("adopt_tiles", [](const c10::Storage& tiles, int format, c10::ScalarType dtype,
                               const std::vector<int64_t>& sizes) {
    return backend::adopt_tiles(tiles, static_cast<DipuFormat>(format), sizes, dtype);
  });
}

}  // namespace dipu::python
