#include <mutex>

#include "dipu/backend/launch/known_integers.h"
#include "dipu/backend/launch/launch.h"
#include "dipu/backend/observers/kineto.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;
using backend::Launch;

// Keeps the launches of every thread.
class LaunchLog final : public backend::LaunchHook {
 public:
  void around(const Launch& launch, c10::function_ref<void()> run) override {
    run();
    if (launch.is_declined) return;
    const std::scoped_lock lock(mutex_);
    launches_.push_back(launch);
  }

  std::vector<Launch> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(launches_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Launch> launches_;
};

py::dict describe(const Launch& launch) {
  py::list operands;
  for (const backend::Operand& operand : launch.operands) {
    operands.append(py::dict("argument"_a = operand.argument, "device"_a = operand.device,
                             "dtype"_a = operand.dtype,
                             "storage"_a = reinterpret_cast<uintptr_t>(operand.storage),
                             "offset"_a = operand.offset, "sizes"_a = operand.sizes,
                             "strides"_a = operand.strides, "is_written"_a = operand.is_written));
  }
  py::list scalars;
  for (const c10::IValue& scalar : launch.scalars) scalars.append(c10::str(scalar));
  py::object random = py::none();
  if (launch.random) random = py::make_tuple(launch.random->seed, launch.random->offset);
  return py::dict("op"_a = c10::toString(launch.op.operator_name()),
                  "kind"_a = backend::kind_name(launch.kind),
                  "device"_a = launch.stream->device().index(), "stream"_a = launch.stream->id(),
                  "operands"_a = operands, "scalars"_a = scalars, "random"_a = random);
}

py::list launches_of(const py::function& work) {
  const auto log = std::make_shared<LaunchLog>();
  backend::add_launch_hook(log);
  {
    const std::unique_ptr<LaunchLog, decltype(&backend::remove_launch_hook)> removed_afterwards(
        log.get(), &backend::remove_launch_hook);
    work();
  }
  py::list launches;
  for (const Launch& launch : log->take()) launches.append(describe(launch));
  return launches;
}

}  // namespace

void bind_launches(py::module_& module) {
  module.def("launches_of", launches_of);
  module.def("read_integers", backend::read_integers);
  module.def("set_device_profiling", backend::set_device_profiling);
  module.def("report_range", backend::report_range);
}

}  // namespace dipu::python
