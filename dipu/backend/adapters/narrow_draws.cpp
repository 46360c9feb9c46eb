// Random numbers that are drawn in float32, and that rounding to 16 bits must not push out of their
// distribution's support. Samplers divide by exponential draws, and take logarithms of the others.
#include <ATen/ops/nextafter.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {
namespace {

// Returns the draws if they are real and narrow, and otherwise an undefined tensor.
Tensor draw_wide(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::ScalarType dtype = NamedArguments(op, stack).tensor("self").scalar_type();
  const auto kernel = [&] { op.redispatchBoxed(keys, &stack); };
  is_narrow(dtype) ? run_widened(op, stack, kernel, {.result = c10::toRealValueType(dtype)})
                   : kernel();
  return dtype == at::kHalf || dtype == at::kBFloat16 ? result_at(op, stack, 0) : Tensor();
}

double least_positive(const Tensor& draws) {
  return draws.scalar_type() == at::kHalf ? 0x1p-24 : 0x1p-126;
}

// The greatest number of the draws' dtype below `high`, or `low` if both round to the same.
Tensor just_below(const Tensor& draws, double high, double low) {
  return at::nextafter(draws.new_full({}, high), draws.new_full({}, low));
}

void positive_draws(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Tensor draws = draw_wide(op, keys, *stack);
  if (draws.defined()) draws.clamp_min_(least_positive(draws));
}

void shares_of_one(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Tensor draws = draw_wide(op, keys, *stack);
  if (draws.defined()) draws.clamp_(least_positive(draws), just_below(draws, 1, 0).item());
}

void uniform_draws(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const NamedArguments arguments(op, *stack);
  const Tensor self = arguments.tensor("self");
  if (self.scalar_type() != at::kHalf && self.scalar_type() != at::kBFloat16) {
    draw_wide(op, keys, *stack);
    return;
  }
  const double low = arguments["from"].toDouble();
  const double high = arguments["to"].toDouble();
  // For its error, if the dtype cannot hold the bounds.
  self.new_empty({0}).uniform_(low, high, arguments["generator"].toOptional<at::Generator>());
  draw_wide(op, keys, *stack).clamp_max_(just_below(self, high, low).item());
}

void add_narrow_draw_adapters(Adapters& adapters) {
  const Adapter how{.reason = "Rounding to 16 bits must not leave the distribution's support.",
                    .widens_itself = true};
  adapters.add<kOnCpu, positive_draws>({"exponential_", "_standard_gamma"}, how);
  adapters.add<kOnCpu, shares_of_one>({"_sample_dirichlet"}, how);
  adapters.add<kOnCpu, uniform_draws>({"uniform_"}, how);
}
const AdapterFile kNarrowDrawAdapters(add_narrow_draw_adapters);

}  // namespace
}  // namespace dipu::backend
