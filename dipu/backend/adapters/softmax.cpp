// For CUDA, ATen fuses a cast from half to float into softmax. The CPU's kernels refuse that.
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

template <auto kernel>
Tensor forward(const Tensor& input, int64_t dim, bool half_to_float) {
  return kernel(half_to_float ? input.to(at::kFloat) : input, dim, false);
}

template <auto kernel>
Tensor& forward_out(const Tensor& input, int64_t dim, bool half_to_float, Tensor& out) {
  Tensor packed = out.contiguous();  // The CPU's kernels ignore its strides.
  kernel(half_to_float ? input.to(at::kFloat) : input, dim, false, packed);
  return packed.is_same(out) ? out : fill_out(out, packed);
}

template <auto kernel>
Tensor backward(const Tensor& gradient, const Tensor& output, int64_t dim,
                at::ScalarType input_dtype) {
  const bool was_widened = gradient.scalar_type() == at::kFloat && input_dtype == at::kHalf;
  if (!was_widened) return kernel(gradient, output, dim, input_dtype);
  return kernel(gradient, output, dim, at::kFloat).to(at::kHalf);
}

template <auto kernel, auto kernel_out>
Tensor& backward_out(const Tensor& gradient, const Tensor& output, int64_t dim,
                     at::ScalarType input_dtype, Tensor& out) {
  if (gradient.scalar_type() == input_dtype && out.is_contiguous()) {
    return kernel_out(gradient, output, dim, input_dtype, out);
  }
  return fill_out(out, backward<kernel>(gradient, output, dim, input_dtype));
}

void add_softmax_adapters(Adapters& adapters) {
  const Adapter how{.reason = "CUDA fuses a cast into softmax, and follows the strides of `out`."};
  adapters.add<kOnCpu, forward<at::_softmax>>({"_softmax"}, how);
  adapters.add<kOnCpu, forward<at::_log_softmax>>({"_log_softmax"}, how);
  adapters.add<kOnCpu, forward_out<at::_softmax_outf>>({"_softmax.out"}, how);
  adapters.add<kOnCpu, forward_out<at::_log_softmax_outf>>({"_log_softmax.out"}, how);
  adapters.add<kOnCpu, backward<at::_softmax_backward_data>>({"_softmax_backward_data"}, how);
  adapters.add<kOnCpu, backward<at::_log_softmax_backward_data>>({"_log_softmax_backward_data"},
                                                                 how);
  adapters.add<kOnCpu, backward_out<at::_softmax_backward_data, at::_softmax_backward_data_outf>>(
      {"_softmax_backward_data.out"}, how);
  adapters.add<kOnCpu,
               backward_out<at::_log_softmax_backward_data, at::_log_softmax_backward_data_outf>>(
      {"_log_softmax_backward_data.out"}, how);
}
const AdapterFile kSoftmaxAdapters(add_softmax_adapters);

}  // namespace
}  // namespace dipu::backend
