#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/export.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/python/bindings.h"

namespace dipu::python {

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
}

}  // namespace dipu::python
