// DIPU's metrics of the allocators.
#include <numeric>

#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/runtime/device.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

struct MetricGroup {
  std::string name;
  std::string type;
  std::string info;
  py::list values = py::list();  // Pairs of a list of labels and a value.
};

std::vector<MetricGroup> metrics() {
  MetricGroup events{"allocator_event_count", "counter", "Blocks allocated and freed."};
  MetricGroup sizes{"allocator_size", "histogram",
                    "Blocks by size: each bucket's largest size, the counts, and the sum."};
  for (CachingAllocator* cache : existing_caches()) {
    const Statistics counted = cache->statistics();
    const auto add = [&](const char* method, const SizeHistogram& histogram) {
      const Device* device = cache->device();
      std::vector<std::pair<std::string, std::string>> labels = {
          {"type", "caching"},
          {"device", device != nullptr ? std::to_string(device->index()) : "host"},
          {"method", method}};
      const auto& counts = histogram.counts;
      std::vector<uint64_t> bounds;
      while (bounds.size() + 1 < counts.size()) bounds.push_back(uint64_t{1} << bounds.size());
      sizes.values.append(py::make_tuple(labels, py::make_tuple(bounds, counts, histogram.sum)));
      events.values.append(py::make_tuple(labels, std::reduce(counts.begin(), counts.end())));
    };
    add("allocate", counted.allocated_sizes);
    add("deallocate", counted.freed_sizes);
  }
  return {events, sizes};
}

}  // namespace

void bind_metrics(py::module_& module) {
  py::class_<MetricGroup>(module, "MetricGroup")
      .def_readonly("name", &MetricGroup::name)
      .def_readonly("type", &MetricGroup::type)
      .def_readonly("info", &MetricGroup::info)
      .def_readonly("values", &MetricGroup::values)
      .def("asdict", [](const MetricGroup& group) {
        return py::dict("name"_a = group.name, "type"_a = group.type, "info"_a = group.info,
                        "values"_a = group.values);
      });
  module.def("metrics", metrics);
  module.def("enable_metrics", set_metrics_enabled);
  module.def("is_metrics_enabled", are_metrics_enabled);
}

}  // namespace dipu::python
