#include "dipu/backend/observers/install.h"

#include "dipu/backend/observers/kineto.h"
#include "dipu/backend/observers/on_fallback.h"
#include "dipu/core/runtime/process.h"
#include "dipu/core/settings/settings.h"

namespace dipu::backend {
namespace {

class SynchronousMode final : public LaunchHook {
 public:
  void around(const Launch& launch, c10::function_ref<void()> run) override {
    run();
    launch.stream->synchronize();
  }
};

}  // namespace

void install_observers() {
  if (settings().is_on("DIPU_SYNC_EXEC_MODE")) add_launch_hook(std::make_shared<SynchronousMode>());
  // Outside synchronous mode, whose waits would hide every race.
  if (vendor()->checks != nullptr) add_launch_hook(make_race_check());
  install_reports();
  install_kineto_profiler();
}

}  // namespace dipu::backend
