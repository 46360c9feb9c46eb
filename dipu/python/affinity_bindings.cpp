#include <ATen/Parallel.h>

#include <algorithm>
#include <mutex>

#include "dipu/backend/base/identity.h"
#include "dipu/core/affinity/binding.h"
#include "dipu/core/affinity/plan.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

std::atomic<size_t> bound_cores = 0;

// Gives PyTorch the threads that it had, or one for each core if that is fewer: OpenMP's threads
// spin, so a surplus is very slow. It reaches the calling thread, and threads that have run no op.
void fit_cpu_threads_to(size_t cores) {
  static std::mutex mutex;
  static int wanted = 0;
  static int given = 0;
  const std::scoped_lock lock(mutex);
  const int now = at::get_num_threads();
  if (now != given) wanted = now;
  given = std::min(wanted, static_cast<int>(cores));
  if (given != now) at::set_num_threads(given);
}

// OpenMP keeps a count for each thread, so Python's main thread is asked to fit its own too.
void fit_threads(size_t cores) {
  bound_cores = cores;
  fit_cpu_threads_to(cores);
  if (Py_IsInitialized() == 0) return;
  Py_AddPendingCall(
      [](void* /*unused*/) {
        fit_cpu_threads_to(bound_cores);
        return 0;
      },
      nullptr);
}

py::dict describe_affinity(int index) {
  const DeviceAffinity affinity = affinity_of(backend::device_at(index));
  const bool binds = affinity.reason_not_bound.empty();
  return py::dict(
      "physical_index"_a = affinity.physical_index,
      "numa_node"_a = affinity.numa_node >= 0 ? py::cast(affinity.numa_node) : py::none(),
      "cpus"_a = format_cpu_list(affinity.cpus), "binds"_a = binds,
      "reason"_a = binds ? py::none() : py::cast(affinity.reason_not_bound));
}

// The plan for any machine, of which `system` is a copy of /sys/devices/system.
std::vector<Cpus> plan_for(const std::string& system, const Cpus& allowed,
                           const std::vector<int>& device_nodes, int64_t cpus_per_device,
                           const std::string& map) {
  TORCH_INTERNAL_ASSERT(!allowed.empty() && cpus_per_device >= 0);
  return plan_affinity(read_topology(allowed, system),
                       {cpus_per_device, parse_cpu_map(map), device_nodes});
}

}  // namespace

void bind_affinity(py::module_& module) {
  module.attr("allowed_cpus_variable") = kAllowedCpusVariable;
  module.def("start_affinity", [] { return checked([] { return start_affinity(fit_threads); }); });
  module.def("affinity_of", describe_affinity);
  module.def("plan_affinity", plan_for);
  module.def("note_device_choice", [](int index) { note_choice_of(backend::device_at(index)); });
}

}  // namespace dipu::python
