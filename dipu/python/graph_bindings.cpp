#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/graphs/graph.h"
#include "dipu/python/bindings.h"

namespace dipu::python {

void bind_graphs(py::module_& module) {
  using backend::Graph;
  py::class_<Graph>(module, "Graph")
      .def(py::init())
      .def("begin", &Graph::begin)
      .def("end", &Graph::end, Unlocked())
      .def("replay", &Graph::replay, Unlocked())
      .def("reset", &Graph::reset)
      .def("is_captured", &Graph::is_captured)
      .def("pool", &Graph::pool)
      .def("calls", &Graph::calls)
      .def("native_runs", &Graph::native_runs);
  module.def("is_memory_of_a_graph", [](const c10::Storage& storage) {
    return backend::is_memory_of_a_graph(*storage.unsafeGetStorageImpl());
  });
  module.def("is_capturing", [] {
    return backend::is_any_capturing() && backend::is_capturing(backend::current_stream_at(-1));
  });
}

}  // namespace dipu::python
