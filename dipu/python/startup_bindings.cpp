// The choice of a vendor, and the start and end of the process.
#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/autograd_threads.h"
#include "dipu/backend/device/device_word.h"
#include "dipu/backend/install.h"
#include "dipu/backend/native_cuda/install.h"
#include "dipu/core/support/text.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

// A ValueError is about the user's settings, and a RuntimeError about the library.
Vendor load_vendor(const std::string& path) {
  try {
    return checked([&] { return Vendor::load(path); });
  } catch (const std::runtime_error& error) {
    py::set_error(PyExc_RuntimeError, decode(error.what()));
    throw py::error_already_set();
  }
}

auto has_flag(uint64_t flag) {
  return [flag](const Vendor& self) { return (self->flags & flag) != 0; };
}

// Whether it can run here, whether the user should hear why not, and why not.
std::tuple<bool, bool, std::string> presence_of(const Vendor& candidate) {
  DipuError error{};
  const DipuStatus status = candidate->present != nullptr ? candidate->present(&error) : DIPU_OK;
  if (status == DIPU_OK) return {true, false, ""};
  return {false, status != DIPU_UNSUPPORTED, message_of(error)};
}

void install(const Vendor& chosen) {
  use_vendor(chosen);
  let_python_join_waits();
  backend::install();
  Py_AtExit(shut_down);
}

// PyTorch keeps its own kernels and streams. Returns why it keeps its allocator too, or "".
std::string install_beneath_pytorch(const Vendor& cuda, std::string obstacle) {
  let_python_join_waits();
  Py_AtExit(retire);
#ifdef DIPU_HAS_NATIVE_CUDA
  if (obstacle.empty()) obstacle = backend::native_cuda::obstacle();
  if (obstacle.empty()) {
    backend::native_cuda::install(cuda, [] { return Py_IsInitialized() == 0; });
    return obstacle;
  }
#else
  if (obstacle.empty()) {
    obstacle =
        "dipu was built without CUDA's headers. Install Triton or set CUDA_HOME, and rebuild it";
  }
#endif
  use_vendor(cuda);
  return obstacle;
}

}  // namespace

void bind_startup(py::module_& module) {
  py::enum_<backend::Mode>(module, "Mode")
      .value("CUDA", backend::Mode::kCuda)
      .value("REDIRECTED", backend::Mode::kRedirected)
      .value("SEPARATE", backend::Mode::kSeparate);
  module.def("mode", backend::mode);
  module.def("read_dipu_as_cuda", backend::read_dipu_as_cuda);

  py::class_<Vendor>(module, "Vendor")
      .def(py::init(&load_vendor), "path"_a)
      .def_property_readonly("name", [](const Vendor& self) { return self->name; })
      .def_property_readonly("vendor_type",
                             [](const Vendor& self) {
                               return self->vendor_type != nullptr ? self->vendor_type
                                                                   : to_upper(self->name);
                             })
      .def_property_readonly("has_memory_export",
                             [](const Vendor& self) { return self->memory_export != nullptr; })
      .def_property_readonly("is_used_only_if_named", has_flag(DIPU_VENDOR_ONLY_IF_NAMED))
      .def_property_readonly("is_last_resort", has_flag(DIPU_VENDOR_LAST_RESORT))
      .def_property_readonly("has_native_cuda", has_flag(DIPU_VENDOR_NATIVE_CUDA))
      .def_property_readonly("setting_names", &Vendor::setting_names)
      .def("presence", presence_of);
  module.def("vendor", vendor, py::return_value_policy::reference);

  module.def("install", install);
  module.def("install_beneath_pytorch", install_beneath_pytorch);
  module.def("settle_autograd_threads", backend::settle_autograd_threads, Unlocked());
}

}  // namespace dipu::python
