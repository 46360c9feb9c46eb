#include "dipu/backend/dispatch/route.h"

#include "dipu/backend/base/recorder.h"
#include "dipu/backend/dispatch/autocompare.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/launch/common_device.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

using torch::jit::Stack;

// The call's stream, if that is being captured. Mixed devices are left to a step to refuse.
Stream* captured_stream(const c10::OperatorHandle& op, const Stack& stack) {
  if (!is_any_capturing()) [[likely]] {
    return nullptr;
  }
  const ArgumentRoles roles(op.schema());
  CommonDevice device(roles);
  for (size_t i = 0; i < roles.size(); ++i) device.see(i, torch::jit::peek(stack, i, roles.size()));
  if (!device.is_named() || device.has_stray()) return nullptr;
  Stream& stream = device.stream_for(op);
  return is_capturing(stream) ? &stream : nullptr;
}

}  // namespace

void Route::run(c10::DispatchKeySet keys, Stack& stack, size_t first) const {
  std::optional<KernelsOff> kernels_off;
  if (parts_lose_kernels) kernels_off.emplace();
  Stream* captured = captured_stream(op, stack);
  for (size_t place = first; place < steps.size(); ++place) {
    const Step& step = *steps[place];
    const InCapture fate = captured != nullptr ? step.in_capture(keys) : InCapture::kRuns;
    if (fate == InCapture::kPassedBy) continue;
    if (fate != InCapture::kRuns) {
      return recorder().record_call(
          op, *captured, stack,
          fate == InCapture::kRecorded ? Overload::kAny : Overload::kAsCalled);
    }
    const auto attempt = [&] { return step.try_run(*this, keys, stack); };
    const auto rest = [&](Stack& copies) { run(keys, copies, place + 1); };
    if (step.is_compared ? try_run_compared(op, stack, attempt, rest) : attempt()) return;
  }
  TORCH_INTERNAL_ASSERT(false, "Every step declined ", op.operator_name());
}

bool Route::try_run_on_tiled(Stack& stack) const {
  const auto step = std::ranges::find_if(steps, [](const auto& each) { return each->takes_tiled; });
  // A graph records the conversions and the op on their results instead.
  return step != steps.end() && captured_stream(op, stack) == nullptr &&
         (*step)->try_run(*this, dense_keys(), stack);
}

std::string Route::why_reached(const Step& step) const {
  if (&step != steps.front().get()) return "It takes the calls that the steps above decline.";
  if (lost_its_kernel || parts_lose_kernels) return "DIPU_FORCE_FALLBACK_OPS_LIST names this op.";
  if (!is_dense()) return "Vendors have kernels for dense tensors only.";
  return concat("The vendor ", vendor()->name, " has no kernel for this op.");
}

}  // namespace dipu::backend
