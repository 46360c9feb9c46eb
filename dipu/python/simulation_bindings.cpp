#include "dipu/backend/memory/simulation.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/settings/settings.h"
#include "dipu/core/support/text.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

// The environment gives the tuning variables, and TORCH's options unless `options` does.
py::dict simulate(const Trace& trace, const std::string& algorithm,
                  const std::optional<std::string>& options, uint64_t device_bytes) {
  AllocatorConfig config = device_config();
  const Setting choice{
      .name = "algorithm", .type = SettingType::kChoice, .choices = "TORCH, BF, BS, RAW"};
  config.algorithm = static_cast<Algorithm>(parse_setting(choice, algorithm).number);
  if (options) config.options = parse_allocator_options(*options, "the options");

  const backend::SimulationResult result =
      backend::simulate(trace, std::move(config), device_bytes, [] {
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      });
  py::list timeline;
  for (const auto& [call, requested, reserved] : result.timeline) {
    timeline.append(py::make_tuple(call, requested, reserved));
  }
  return py::dict("ns_per_call"_a = result.ns_per_call,
                  "peak_requested_bytes"_a = trace.peak_requested_bytes,
                  "peak_reserved_bytes"_a = result.peak_reserved_bytes,
                  "device_mallocs"_a = result.device_mallocs,
                  "device_frees"_a = result.device_frees, "pages_moved"_a = result.pages_moved,
                  "warm_device_calls"_a = result.warm_device_calls, "timeline"_a = timeline);
}

py::list refusals_of(const Trace& trace) {
  py::list refusals;
  for (const auto& [bytes, room, algorithm, options] : trace.refusals) {
    refusals.append(py::make_tuple(bytes, room, decode(algorithm), decode(options)));
  }
  return refusals;
}

}  // namespace

void bind_simulation(py::module_& module) {
  py::class_<Trace>(module, "Trace")
      .def(py::init(&parse_trace))
      .def_readonly("peak_requested_bytes", &Trace::peak_requested_bytes)
      .def_readonly("version", &Trace::version)
      .def_readonly("is_cut_short", &Trace::is_cut_short)
      .def_property_readonly("device_bytes", [](const Trace& trace) { return trace.device.bytes; })
      .def_property_readonly("paging",
                             [](const Trace& trace) { return trace.device.paging_name(); })
      .def_property_readonly("refusals", refusals_of)
      .def("__len__", [](const Trace& trace) { return trace.calls.size(); });
  module.def("simulate", simulate);
  module.def("parse_bytes", [](std::string_view text) { return parse_bytes(trim(text)); });
  module.def("format_bytes", format_bytes);
}

}  // namespace dipu::python
