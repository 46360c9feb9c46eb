// Computes an op from other ops, where a fallback would have to cross the link.
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/composed/composer.h"
#include "dipu/backend/dispatch/autocompare.h"
#include "dipu/backend/dispatch/steps.h"
#include "dipu/backend/kernels/operands.h"
#include "dipu/backend/kernels/structured.h"
#include "dipu/backend/launch/common_device.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

class ComposedStep final : public Step {
 public:
  explicit ComposedStep(const Route& route)
      : roles_(route.op.schema()), has_kernel_(!route.steps.empty()) {
    may_decline = true;
  }

  bool try_run(const Route& route, c10::DispatchKeySet /*keys*/,
               torch::jit::Stack& stack) const override {
    if (KernelsOff::is_active() || lacks_recipes_.load(std::memory_order_relaxed)) return false;
    CommonDevice device(roles_);
    bool is_ordinary = true;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const c10::IValue& argument = torch::jit::peek(stack, i, roles_.size());
      device.see(i, argument);
      for_each_tensor(argument, [&](const at::Tensor& tensor) { is_ordinary &= is_plain(tensor); });
    }
    if (!is_ordinary || !device.is_named() || device.has_stray()) return false;
    Stream& stream = device.stream_for(route.op);
    if (stream.device().is_host_addressable()) return false;  // Its fallback copies nothing.
    if (!has_asked_.load(std::memory_order_relaxed)) {
      lacks_recipes_ = recipe_book->sources_for(route.op, has_kernel_).empty();
      has_asked_ = true;
    }
    return !lacks_recipes_ && try_compose(route.op, has_kernel_, stream, stack);
  }

  [[nodiscard]] StepDescription describe(const Route& route) const override {
    const std::string sources = recipe_book->sources_for(route.op, has_kernel_);
    if (sources.empty() || (device_count() > 0 && device_at(-1).is_host_addressable())) return {};
    return {"composed",
            concat(route.why_reached(*this),
                   " Other ops compute it, unless one of those would fall back."),
            {{"recipe", sources}}};
  }

  [[nodiscard]] InCapture in_capture(c10::DispatchKeySet /*keys*/) const override {
    return InCapture::kPassedBy;
  }

 private:
  ArgumentRoles roles_;
  bool has_kernel_;
  mutable std::atomic<bool> has_asked_ = false;
  mutable std::atomic<bool> lacks_recipes_ = false;
};

}  // namespace

void add_composed_step(Route& route) {
  if (!route.is_dense() || route.is_forced || !vendor_can_compose()) return;
  const bool is_basic_copy =
      route.op.schema().name() == "aten::copy_" && has_kernel_for("dipu::copy");
  const bool is_atens = route.op.schema().name().starts_with("aten::");
  const bool is_read = route.op.schema().name() == "aten::_local_scalar_dense";
  if (!is_atens || is_read || (!is_basic_copy && !ends_in_fallback(route))) return;
  if (is_structured(route.op)) prepare_to_plan(route.op);
  route.steps.push_back(std::make_unique<ComposedStep>(route));
  // A comparison makes copies of its own.
  route.steps.back()->is_compared = !is_basic_copy && compared_ops().has(bare_name_of(route.op));
}

}  // namespace dipu::backend
