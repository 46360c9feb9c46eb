#include "dipu/backend/install.h"

#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/guard.h"
#include "dipu/backend/dispatch/table.h"
#include "dipu/backend/distributed/lifetime.h"
#include "dipu/backend/fallback/born_on_device.h"
#include "dipu/backend/graphs/graph.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/observers/install.h"
#include "dipu/backend/tiled/hook.h"

namespace dipu::backend {
namespace {

void install_runtime(c10::DeviceType type) {
  install_guard(type);
  install_hooks(type);
  install_allocators(type);
  install_profiler_timing(type);
}

}  // namespace

void install() {
  if (mode() != Mode::kCuda) detail::device_type = c10::DeviceType::PrivateUse1;
  install_graphs();
  if (mode() != Mode::kCuda) install_runtime(c10::DeviceType::PrivateUse1);
  if (mode() != Mode::kSeparate) install_runtime(c10::DeviceType::CUDA);
  distributed::install();
  install_cpu_allocator_switch();
  install_observers();
  install_routes();
  set_tiling_hook(true);
}

}  // namespace dipu::backend
