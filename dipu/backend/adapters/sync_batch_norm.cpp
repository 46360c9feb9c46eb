// The steps of SyncBatchNorm, between which its ranks exchange statistics. The CPU has none of
// them.
#include <ATen/ops/var_mean.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {
namespace {

std::vector<int64_t> all_but_channels(const Tensor& input) {
  TORCH_CHECK(input.dim() >= 2,
              "Batch norm needs an input of size (batch, channels, ...), but got ", input.sizes());
  std::vector<int64_t> dims = {0};
  for (int64_t dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
  return dims;
}

// Shapes one value for each channel so that it broadcasts over `input`.
Tensor by_channel(const Tensor& values, const Tensor& input) {
  std::vector<int64_t> shape(all_but_channels(input).size(), 1);
  shape[0] = input.size(1);
  return widened(values).reshape(shape);
}

Tensor centered(const Tensor& input, const Tensor& mean) {
  return widened(input).sub(by_channel(mean, input));
}

Tensor scale_of(const Tensor& input, const Tensor& inverse_deviation, const MaybeTensor& weight) {
  return by_channel(is_given(weight) ? inverse_deviation.mul(given(weight)) : inverse_deviation,
                    input);
}

// Zero, as on CUDA, where the variance and `eps` both are.
Tensor inverse_deviation_of(const Tensor& variance, double eps) {
  const Tensor padded = variance.add(eps);
  return padded.rsqrt().masked_fill_(padded.eq(0), 0);
}

std::tuple<Tensor, Tensor> statistics(const Tensor& input, double eps) {
  const auto [variance, mean] =
      at::var_mean(widened(input), all_but_channels(input), /*unbiased=*/false);
  return {mean, inverse_deviation_of(variance, eps)};
}

// `means` and `inverse_deviations` have a row for each rank.
std::tuple<Tensor, Tensor> gather_with_counts(const Tensor& /*input*/, const Tensor& means,
                                              const Tensor& inverse_deviations,
                                              const MaybeTensor& running_mean,
                                              const MaybeTensor& running_variance, double momentum,
                                              double eps, const Tensor& counts) {
  const Tensor sizes = counts.to(means.scalar_type()).reshape({means.size(0), 1});
  const Tensor total = sizes.sum();
  const Tensor mean = means.mul(sizes).sum(0).div_(total);
  const Tensor spreads = inverse_deviations.pow(-2).sub_(eps).add_(means.sub(mean).square_());
  const Tensor squares = spreads.mul_(sizes).masked_fill_(sizes.eq(0), 0).sum(0);
  const auto update = [&](const MaybeTensor& running, const Tensor& latest) {
    if (is_given(running))
      given(running).copy_(widened(given(running)).mul(1 - momentum).add_(latest, momentum));
  };
  update(running_mean, mean);
  update(running_variance, squares.div(total.sub(1)));
  return {mean, inverse_deviation_of(squares.div(total), eps)};
}

std::tuple<Tensor, Tensor> gather(const Tensor& input, const Tensor& means,
                                  const Tensor& inverse_deviations, const MaybeTensor& running_mean,
                                  const MaybeTensor& running_variance, double momentum, double eps,
                                  int64_t count) {
  return gather_with_counts(input, means, inverse_deviations, running_mean, running_variance,
                            momentum, eps, means.new_full({means.size(0)}, count));
}

Tensor normalize(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                 const Tensor& mean, const Tensor& inverse_deviation, double /*eps*/) {
  const Tensor output = centered(input, mean).mul_(scale_of(input, inverse_deviation, weight));
  if (is_given(bias)) output.add_(by_channel(given(bias), input));
  return output.to(input.scalar_type());
}

Tensor& normalize_out(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                      const Tensor& mean, const Tensor& inverse_deviation, double eps,
                      Tensor& out) {
  return fill_out(out, normalize(input, weight, bias, mean, inverse_deviation, eps));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> reduce_gradient(const Tensor& gradient,
                                                           const Tensor& input, const Tensor& mean,
                                                           const Tensor& inverse_deviation,
                                                           const MaybeTensor& weight,
                                                           bool wants_input, bool wants_weight,
                                                           bool wants_bias) {
  const std::vector<int64_t> dims = all_but_channels(input);
  const Tensor sum = widened(gradient).sum(dims);
  const Tensor centered_sum = centered(input, mean).mul_(gradient).sum(dims);
  const at::ScalarType dtype = (is_given(weight) ? given(weight) : mean).scalar_type();
  return {wants_input ? sum : Tensor(), wants_input ? centered_sum : Tensor(),
          wants_weight ? centered_sum.mul(inverse_deviation).to(dtype) : Tensor(),
          wants_bias ? sum.clone().to(dtype) : Tensor()};
}

Tensor input_gradient(const Tensor& gradient, const Tensor& input, const Tensor& mean,
                      const Tensor& inverse_deviation, const MaybeTensor& weight, const Tensor& sum,
                      const Tensor& centered_sum, const Tensor& counts) {
  const Tensor total = counts.sum();
  const Tensor slope = centered_sum.mul(inverse_deviation.square()).div_(total).neg_();
  return centered(input, mean)
      .mul_(by_channel(slope, input))
      .add_(gradient)
      .sub_(by_channel(sum.div(total), input))
      .mul_(scale_of(input, inverse_deviation, weight))
      .to(input.scalar_type());
}

void add_sync_batch_norm_adapters(Adapters& adapters) {
  const Adapter how{.reason = "The CPU lacks the steps of SyncBatchNorm.", .widens_itself = true};
  adapters.add<kOnCpu, statistics>({"batch_norm_stats"}, how);
  adapters.add<kOnCpu, gather>({"batch_norm_gather_stats"}, how);
  adapters.add<kOnCpu, gather_with_counts>({"batch_norm_gather_stats_with_counts"}, how);
  adapters.add<kOnCpu, normalize>({"batch_norm_elemt"}, how);
  adapters.add<kOnCpu, normalize_out>({"batch_norm_elemt.out"}, how);
  adapters.add<kOnCpu, reduce_gradient>({"batch_norm_backward_reduce"}, how);
  adapters.add<kOnCpu, input_gradient>({"batch_norm_backward_elemt"}, how);
}
const AdapterFile kSyncBatchNormAdapters(add_sync_batch_norm_adapters);

}  // namespace
}  // namespace dipu::backend
