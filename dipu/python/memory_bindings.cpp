#include <c10/core/CachingDeviceAllocator.h>

#include "dipu/backend/identity.h"
#include "dipu/python/bindings.h"

namespace dipu::python {

void bind_memory(py::module_& module) {
  module.def("empty_cache", [] { c10::getDeviceAllocator(backend::device_type())->emptyCache(); });
}

}  // namespace dipu::python
