#include <pybind11/chrono.h>

#include "dipu/backend/distributed/lifetime.h"
#include "dipu/backend/distributed/process_group.h"
#include "dipu/backend/distributed/work.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;
using backend::distributed::DiclWork;
using backend::distributed::ProcessGroupDicl;
using backend::distributed::Timeout;
using Options = ProcessGroupDicl::Options;

void set_gloo_factory(py::function given) {
  const py::handle factory = given.release();  // For the life of the process.
  backend::distributed::set_gloo_factory(
      [factory](c10d::Store& store, int rank, int size, Timeout timeout, const auto& take) {
        const py::gil_scoped_acquire locked;
        const py::object gloo =
            factory(ProcessGroupDicl::StorePointer::reclaim_copy(&store), rank, size, timeout);
        take(gloo.cast<c10d::Backend&>());
      });
}

c10::intrusive_ptr<ProcessGroupDicl> create(c10d::Store& store, int rank, int size,
                                            const Options& options) {
  const py::gil_scoped_release unlocked;
  return c10::make_intrusive<ProcessGroupDicl>(ProcessGroupDicl::StorePointer::reclaim_copy(&store),
                                               rank, size, options);
}

void bind_options(py::handle owner) {
  const auto copy = [](const Options& self, const py::args&) {
    return c10::make_intrusive<Options>(self);
  };
  // PyTorch and libraries set NCCL's further options as attributes, which mean nothing here.
  py::class_<Options, c10::intrusive_ptr<Options>, c10d::Backend::Options>(owner, "Options",
                                                                           py::dynamic_attr())
      .def(py::init<bool>(), "is_high_priority_stream"_a = false)
      .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream)
      .def("__copy__", copy)
      .def("__deepcopy__", copy);
}

}  // namespace

void bind_distributed(py::module_& module) {
  module.attr("dicl_backend") = "dicl";
  module.attr("default_dicl_timeout") = ProcessGroupDicl::kDefaultTimeout;
  module.def("set_gloo_factory", set_gloo_factory);
  module.def("close_process_groups", backend::distributed::close_groups, Unlocked());

  // With NCCL a future is complete at once, so its callbacks run in program order, and may start
  // collectives of their own. DDP's built-in hook does not come this way, and stays asynchronous.
  py::class_<DiclWork, c10::intrusive_ptr<DiclWork>, c10d::Work>(module, "DiclWork")
      .def("get_future", [](const py::object& self) {
        self.cast<DiclWork&>().operation().await_settling();
        return py::type::of<c10d::Work>().attr("get_future")(self);
      });

  using Group = ProcessGroupDicl;
  py::class_<Group, c10::intrusive_ptr<Group>, c10d::Backend> group(module, "ProcessGroupDICL");
  bind_options(group);
  group.def(py::init(&create), "store"_a, "rank"_a, "size"_a, "options"_a)
      .def(py::init([](c10d::Store& store, int rank, int size, Timeout timeout) {
             Options options;
             options.timeout = timeout;
             return create(store, rank, size, options);
           }),
           "store"_a, "rank"_a, "size"_a, "timeout"_a = Group::kDefaultTimeout)
      .def_static("over_gloo",
                  [](c10d::Backend& gloo) {
                    return c10::make_intrusive<Group>(
                        c10::intrusive_ptr<c10d::Backend>::reclaim_copy(&gloo));
                  })
      .def("store", &Group::store)
      .def("timeout", &Group::timeout)
      .def_property_readonly("options", &Group::getBackendOptions)
      .def_property_readonly("uid", &Group::getID)
      .def("comm_split_count", &Group::split_count)
      .def("get_error", &Group::getError)
      .def("_set_default_timeout", &Group::setTimeout, "timeout"_a)
      .def(
          "_drop_block", [](const Group& self) { self.group().drop_block(); }, Unlocked())
      .def("_is_initialized", [](const Group& self) { return self.group().is_connected(); });
}

}  // namespace dipu::python
