#include <algorithm>
#include <ranges>

#include "dipu/backend/observers/on_fallback.h"
#include "dipu/core/runtime/process.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using backend::FallbackCounter;

// Calls, bytes and seconds, by op.
py::dict costs_of(FallbackCounter& counter) {
  py::dict costs;
  for (const auto& [op, cost] : counter.costs()) {
    costs[py::str(op)] =
        py::make_tuple(cost.calls, cost.bytes, std::chrono::duration<double>(cost.time).count());
  }
  return costs;
}

}  // namespace

void bind_reports(py::module_& module) {
  py::class_<FallbackCounter, std::shared_ptr<FallbackCounter>>(module, "FallbackCounter")
      .def(py::init())
      .def("attach", [](const std::shared_ptr<FallbackCounter>& self) { add_launch_hook(self); })
      .def("detach", [](const FallbackCounter& self) { remove_launch_hook(&self); })
      .def("costs", costs_of);
  module.def("process_fallback_costs", []() -> py::object {
    FallbackCounter* counter = backend::process_fallback_counter();
    if (counter == nullptr) return py::none();
    return costs_of(*counter);
  });
  module.def("remove_fallback_file", backend::remove_fallback_file);
  module.def("has_used_a_device", [] {
    return std::ranges::any_of(std::views::iota(0, kMaxDevices), is_device_in_use);
  });
  module.def("has_launch_hooks", [] { return backend::detail::has_launch_hooks.load(); });
}

}  // namespace dipu::python
