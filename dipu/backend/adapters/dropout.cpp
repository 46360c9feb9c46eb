// `native_dropout` takes no generator, so its CPU kernel would draw from the CPU's.
#include <ATen/ops/_masked_scale.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

#include "dipu/backend/adapters/adapter.h"

namespace dipu::backend {
namespace {

std::tuple<Tensor, Tensor> drop(const Tensor& input, double keep, at::ScalarType mask_dtype,
                                const std::optional<at::Generator>& generator) {
  Tensor mask = at::empty_like(input, mask_dtype).bernoulli_(keep, generator);
  Tensor output = at::_masked_scale(input, mask, keep == 0 ? 0 : 1 / keep);
  return {std::move(output), std::move(mask)};
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double probability,
                                          std::optional<bool> train) {
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  return drop(input, 1 - probability, at::kBool, std::nullopt);
}

// NOLINTBEGIN(performance-unnecessary-value-param): ATen's signature.
std::tuple<Tensor, Tensor> fused_dropout(const Tensor& input, double keep,
                                         std::optional<at::Generator> generator) {
  return drop(input, keep, at::kByte, generator);
}
// NOLINTEND(performance-unnecessary-value-param)

Tensor masked_scale(const Tensor& input, const Tensor& mask, double scale) {
  return input.mul(mask).mul_(scale);
}

void add_dropout_adapters(Adapters& adapters) {
  const Adapter how{.reason = "The mask must come from the device's generator."};
  adapters.add<kOnDevice, native_dropout>({"native_dropout"}, how);
  adapters.add<kOnDevice, fused_dropout>({"_fused_dropout"}, how);
  adapters.add<kOnDevice, masked_scale>({"_masked_scale"}, how);
}
const AdapterFile kDropoutAdapters(add_dropout_adapters);

}  // namespace
}  // namespace dipu::backend
