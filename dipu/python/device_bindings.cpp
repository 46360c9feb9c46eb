#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/autograd_threads.h"
#include "dipu/backend/device/generator.h"
#include "dipu/backend/device/sync_debug.h"
#include "dipu/backend/observers/sync_reporter.h"
#include "dipu/core/runtime/peer_paths.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;
using backend::device_at;

// First use. From here on, a forked child is refused the device.
void initialize() {
  TORCH_CHECK(device_count() > 0, "No CUDA GPUs are available: ", vendor()->name,
              " offers no device, or CUDA_VISIBLE_DEVICES hides them all.");
  backend::start_missing_autograd_threads();
  torch::utils::register_fork_handler_for_device_init(backend::device_type());
  if (backend::mode() == backend::Mode::kRedirected) {
    torch::utils::register_fork_handler_for_device_init(at::kCUDA);
  }
}

void set_device(int index) { set_current_device_index(device_at(index).index()); }

py::dict device_facts(int index) {
  const Device& device = device_at(index);
  return py::dict("name"_a = device.info().name, "total_memory"_a = device.info().total_memory,
                  "compute_units"_a = device.info().compute_units, "ordinal"_a = device.ordinal(),
                  "is_host_addressable"_a = device.is_host_addressable());
}

}  // namespace

void bind_devices(py::module_& module) {
  module.def("initialize", initialize);
  module.def("is_in_bad_fork",
             [] { return torch::utils::is_device_in_bad_fork(backend::device_type()); });
  module.def("device_count", peek_device_count);
  module.def("current_device", current_device_index);
  module.def("set_device", set_device);
  module.def("is_device_in_use", is_device_in_use);
  module.def("device_facts", device_facts);
  module.def("can_access_peer", [](int index, int peer) {
    return peer_paths().are_peers(device_at(index), device_at(peer));
  });
  module.def("synchronize",
             [] { c10::impl::getDeviceGuardImpl(backend::device_type())->synchronizeDevice(-1); });
  module.def("set_sync_debug_mode", backend::set_sync_debug_mode);
  module.def("sync_debug_mode", [] { return backend::sync_debug_mode.load(); });
  module.def("default_generator", backend::default_generator);
}

}  // namespace dipu::python
