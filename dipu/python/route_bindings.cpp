#include "dipu/backend/dispatch/table.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

py::list describe_routes() {
  py::list rows;
  for (const backend::Route& route : backend::route_table()) {
    py::list steps;
    for (const auto& step : route.steps) {
      const auto [kind, reason, details] = step->describe(route);
      py::dict named;
      for (const auto& [name, text] : details) named[name] = text;
      steps.append(py::dict("step"_a = kind, "reason"_a = reason, "details"_a = named));
    }
    rows.append(py::dict("op"_a = c10::toString(route.op.operator_name()),
                         "schema"_a = c10::toString(route.op.schema()),
                         "tensors"_a = c10::toString(route.kind), "is_typed"_a = route.is_typed,
                         "steps"_a = steps));
  }
  return rows;
}

// For this thread.
void use_kernels(bool are_used) {
  thread_local std::optional<backend::KernelsOff> off;
  off.reset();
  if (!are_used) off.emplace();
}

}  // namespace

void bind_routes(py::module_& module) {
  module.def("routes", describe_routes);
  module.def("route_around_nvidia_kernel", backend::route_around_nvidia_kernel);
  module.def("use_kernels", use_kernels);
}

}  // namespace dipu::python
