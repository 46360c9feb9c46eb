// The fused RMS norm, which only CUDA has. Its statistic is in float32 for 16-bit inputs.
#include <limits>
#include <numeric>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {
namespace {

std::vector<int64_t> normalized_dims(const Tensor& input, c10::IntArrayRef shape) {
  const int64_t first = input.dim() - std::ssize(shape);
  TORCH_CHECK(!shape.empty() && first >= 0 && input.sizes().slice(first) == shape,
              "Given normalized_shape=", shape, ", expected an input that ends in that shape, ",
              "but got input of size ", input.sizes());
  std::vector<int64_t> dims(shape.size());
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor& input, c10::IntArrayRef shape,
                                    const MaybeTensor& weight, std::optional<double> eps) {
  const Tensor wide = widened(input).contiguous();
  const double machine_eps = c10::toRealValueType(wide.scalar_type()) == at::kDouble
                                 ? std::numeric_limits<double>::epsilon()
                                 : std::numeric_limits<float>::epsilon();
  const Tensor inverse_rms = wide.square()
                                 .mean(normalized_dims(input, shape), /*keepdim=*/true)
                                 .add_(eps.value_or(machine_eps))
                                 .rsqrt_();
  const Tensor output = wide.mul(inverse_rms);
  if (is_given(weight)) output.mul_(given(weight));
  return {output.to(input.scalar_type()), inverse_rms};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& gradient, const Tensor& input,
                                             c10::IntArrayRef shape, const Tensor& inverse_rms,
                                             const MaybeTensor& weight,
                                             std::array<bool, 2> is_wanted) {
  const Tensor normalized = widened(input).contiguous().mul(inverse_rms);
  const Tensor to_output = widened(gradient).contiguous();
  Tensor to_input;
  Tensor to_weight;
  if (is_wanted[0]) {
    const Tensor to_normalized = is_given(weight) ? to_output.mul(given(weight)) : to_output;
    const Tensor along_input =
        to_normalized.mul(normalized).mean(normalized_dims(input, shape), /*keepdim=*/true);
    to_input = to_normalized.addcmul(normalized, along_input, -1)
                   .mul_(inverse_rms)
                   .to(input.scalar_type());
  }
  if (is_wanted[1] && is_given(weight)) {
    to_weight = to_output.mul(normalized).sum_to_size(shape).to(given(weight).scalar_type());
  }
  return {to_input, to_weight};
}

void add_rms_norm_adapters(Adapters& adapters) {
  const Adapter how{.reason = "The CPU has no fused RMS norm.", .widens_itself = true};
  adapters.add<kOnCpu, rms_norm>({"_fused_rms_norm"}, how);
  adapters.add<kOnCpu, rms_norm_backward>({"_fused_rms_norm_backward"}, how);
}
const AdapterFile kRmsNormAdapters(add_rms_norm_adapters);

}  // namespace
}  // namespace dipu::backend
