#include "dipu/backend/tiled/conversion.h"
#include "dipu/backend/tiled/hook.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using backend::Tiling;

// The format, dtype and logical shape, and the size of the memory. None for an ordinary storage.
py::object describe_tiling(const c10::Storage& storage) {
  const Tiling* tiling = backend::tiling_of(storage);
  if (tiling == nullptr) return py::none();
  return py::make_tuple(static_cast<int>(tiling->format), tiling->dtype,
                        py::tuple(py::cast(tiling->logical_sizes)), tiling->bytes);
}

}  // namespace

void bind_tiled(py::module_& module) {
  module.def("set_format_hook", backend::set_tiling_hook);
  module.def("tiling_of", describe_tiling);
  module.def("is_tiled", [](const at::Tensor& tensor) {
    return tensor.has_storage() && backend::tiling_of(tensor) != nullptr;
  });
  module.def(
      "cast_format",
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
