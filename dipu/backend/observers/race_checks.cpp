#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "dipu/backend/launch/capture.h"
#include "dipu/backend/observers/install.h"
#include "dipu/backend/observers/sync_reporter.h"
#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/wait_purpose.h"

namespace dipu::backend {
namespace {

// CUDA counts a mask's elements on the CPU, and copies the CPU's indices with a blocking copy.
bool waits_for_indices(const Launch& launch) {
  return std::ranges::any_of(launch.operands, [](const Operand& each) {
    return each.argument == 1 &&
           (each.dtype == at::kBool || each.dtype == at::kByte || each.device.is_cpu());
  });
}

bool is_compound(const Operand& operand) {
  return operand.storage == nullptr && operand.sizes.empty();
}

// Whether the op needs a result of the device's on the CPU, so that programs may count on a wait.
bool waits_on_cuda(const Launch& launch) {
  const std::string& name = launch.op.operator_name().name;
  if (name == "aten::index" || name == "aten::_index_put_impl_") return waits_for_indices(launch);
  return reads_device_on_cuda(launch.op) || std::ranges::any_of(launch.operands, is_compound);
}

// The vendor checks the work of its own graphs when they are launched.
class RaceCheck final : public GraphBlindHook {
 public:
  void around(const Launch& launch, c10::function_ref<void()> run) override {
    const Vendor& vendor = launch.stream->device().vendor();
    const char* outer = vendor->checks->set_op(launch.op.operator_name().name.c_str());
    const auto restore = c10::make_scope_exit([&] { vendor->checks->set_op(outer); });
    const WaitPurpose staging(vendor, DIPU_WAIT_FOR_STAGING);
    run();
    // A copy knows best whether it blocks, and says so itself.
    if (launch.kind == LaunchKind::kCopy || launch.is_declined || !waits_on_cuda(launch)) return;
    const WaitPurpose program(vendor, DIPU_WAIT_FOR_PROGRAM);
    launch.stream->synchronize();
  }
};

}  // namespace

std::shared_ptr<LaunchHook> make_race_check() { return std::make_shared<RaceCheck>(); }

}  // namespace dipu::backend
