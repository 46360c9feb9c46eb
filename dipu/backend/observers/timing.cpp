#include <c10/core/DeviceGuard.h>
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/observers/install.h"
#include "dipu/core/runtime/event.h"

namespace dipu::backend {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

struct Timing final : torch::profiler::impl::ProfilerStubs {
  [[nodiscard]] bool enabled() const override { return true; }

  void record(c10::DeviceIndex* index, ProfilerVoidEventStub* event,
              int64_t* cpu_ns) const override {
    const Stream& stream = current_stream_at(-1);
    auto recorded = std::make_shared<Event>(stream.device(), /*is_timed=*/true);
    if (index != nullptr) *index = label_of(stream.device()).index();
    if (cpu_ns != nullptr) *cpu_ns = c10::getTime();
    recorded->record(stream);
    *event = std::move(recorded);
  }

  // In microseconds.
  float elapsed(const ProfilerVoidEventStub* start,
                const ProfilerVoidEventStub* end) const override {
    const auto& first = *static_cast<const Event*>(start->get());
    const auto& last = *static_cast<const Event*>(end->get());
    TORCH_CHECK(&first.device() == &last.device(), "The op changed the current device.");
    first.synchronize();
    last.synchronize();
    return static_cast<float>(first.milliseconds_until(last) * 1000);
  }

  void onEachDevice(std::function<void(int)> visit) const override {
    for (int index = 0; index < device_count(); ++index) {
      const c10::DeviceGuard current(label_of(device(index)));
      visit(index);
    }
  }

  void synchronize() const override { device_at(-1).synchronize(); }

  // NVTX's calls, which have no profiler to go to.
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}
};

}  // namespace

void install_profiler_timing(c10::DeviceType type) {
  static auto* const timing = new Timing;
  if (type == c10::DeviceType::CUDA) {
    torch::profiler::impl::registerCUDAMethods(timing);
  } else {
    torch::profiler::impl::registerPrivateUse1Methods(timing);
  }
}

}  // namespace dipu::backend
