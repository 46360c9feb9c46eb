#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/device/guard.h"
#include "dipu/backend/distributed/lifetime.h"

namespace dipu::backend::distributed {
namespace {

// It times the CPU. The CPU wheel has no timer for CUDA, and the CUDA wheel's calls NVIDIA's
// runtime.
class CpuTimer final : public c10d::Timer {
 public:
  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const std::optional<int64_t> first = getTimestamp(start);
    const std::optional<int64_t> last = getTimestamp(end);
    if (!first || !last || *last < *first) return std::nullopt;
    return *last - *first;
  }
};

// The dense kernel only hands its tensors to the group.
void all_reduce_sparse(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(dense_keys(), stack);
}

}  // namespace

void install() {
  set_unqueued_work_wait(finish_collectives);
  if (mode() == Mode::kCuda) {
    c10d::TimerRegistry()->Register(
        c10::DeviceType::CUDA, [](c10::Device) { return std::make_unique<CpuTimer>(); },
        c10::REGISTRY_PREFERRED);
  } else {
    // PyTorch has this for CUDA alone, and the fallback would reduce a copy.
    Registrar().add(c10::Dispatcher::singleton().findSchemaOrThrow("c10d::allreduce_", ""),
                    c10::DispatchKey::SparsePrivateUse1,
                    torch::CppFunction::makeFromBoxedFunction<all_reduce_sparse>());
  }
}

}  // namespace dipu::backend::distributed
