// Ops whose CUDA kernels return other shapes or strides than the CPU's. Compiled graphs are planned
// around CUDA's, and programs call `view` on them.
#include <ATen/ops/_embedding_bag.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/log_sigmoid_backward.h>
#include <ATen/ops/log_sigmoid_forward.h>
#include <ATen/ops/searchsorted.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

template <size_t kResult>
void with_contiguous_result(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  op.redispatchBoxed(keys, stack);
  Tensor& result = result_at(op, *stack, kResult);
  if (result.defined()) result = result.contiguous();
}

void with_column_major_result(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              Stack* stack) {
  op.redispatchBoxed(keys, stack);
  Tensor& result = result_at(op, *stack, 0);
  result = result.t().contiguous().t();
}

// CUDA's drivers choose among cuSOLVER's algorithms. The CPU has one.
template <bool kIsFunctional>
void singular_values(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  constexpr size_t kDriver = 3;
  c10::IValue& driver = arguments_of(op, *stack)[kDriver];
  if (!driver.isNone()) {
    const std::string& name = driver.toStringRef();
    TORCH_CHECK(name == "gesvd" || name == "gesvdj" || name == "gesvda",
                "torch.linalg.svd: unknown svd driver ", name, ". Use gesvd, gesvdj or gesvda.");
    driver = c10::IValue();
  }
  kIsFunctional ? with_contiguous_result<2>(op, keys, stack) : op.redispatchBoxed(keys, stack);
}

// CUDA gives the residuals, and the CPU's default driver does not. This one does, and unlike CUDA's
// it also copes with a matrix that lacks full rank.
void least_squares(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  constexpr size_t kDriver = 3;
  c10::IValue& driver = arguments_of(op, *stack)[kDriver];
  const NamedArguments arguments(op, *stack);
  const Tensor matrix = arguments.tensor("self");
  const bool is_tall = matrix.dim() >= 2 && matrix.size(-2) > matrix.size(-1);
  // Only then are there residuals, and this driver raises for the rest.
  if (driver.isNone() && is_tall && arguments.tensor("b").numel() > 0 &&
      matrix.isfinite().all().item<bool>())
    driver = "gelsd";
  op.redispatchBoxed(keys, stack);
}

// CUDA saves no buffer, and works it out again in backward.
std::tuple<Tensor, Tensor> log_sigmoid(const Tensor& input) {
  return {laid_out_like(input, std::get<0>(at::log_sigmoid_forward(input))), input.new_empty({0})};
}

Tensor log_sigmoid_buffer(const Tensor& input) { return input.abs().neg_().exp_(); }

Tensor log_sigmoid_backward(const Tensor& gradient, const Tensor& input, const Tensor& /*buffer*/) {
  return at::log_sigmoid_backward(gradient, input, log_sigmoid_buffer(input));
}

Tensor& log_sigmoid_backward_out(const Tensor& gradient, const Tensor& input,
                                 const Tensor& /*buffer*/, Tensor& out) {
  return at::log_sigmoid_backward_out(out, gradient, input, log_sigmoid_buffer(input));
}

// CUDA always maps indices to bags, has a bag size for every offset, and keeps the places of maxima
// only when it takes maxima.
std::tuple<Tensor, Tensor, Tensor, Tensor> embedding_bag(
    const Tensor& weight, const Tensor& indices, const Tensor& offsets, bool scales_by_frequency,
    int64_t mode, bool is_sparse, const MaybeTensor& sample_weights, bool has_last_offset,
    int64_t padding_index) {
  constexpr int64_t kMaximumMode = 2;
  auto [output, bag_of_index, sizes, places_of_maxima] =
      at::_embedding_bag(weight, indices, offsets, scales_by_frequency, mode, is_sparse,
                         sample_weights, has_last_offset, padding_index);
  if (bag_of_index.numel() != indices.numel()) {
    bag_of_index = at::searchsorted(offsets.contiguous(), at::arange(indices.numel()),
                                    /*out_int32=*/sizes.scalar_type() == at::kInt, /*right=*/true)
                       .sub_(1);
  }
  const Tensor padded_sizes = sizes.new_zeros(offsets.sizes());
  padded_sizes.narrow(0, 0, sizes.numel()).copy_(sizes);
  return {output, bag_of_index, padded_sizes,
          mode == kMaximumMode ? places_of_maxima : sizes.new_empty({0})};
}

void add_cuda_result_adapters(Adapters& adapters) {
  const Adapter how{.reason = "CUDA's results have other shapes or strides than the CPU's."};
  for (const std::string op : {"native_group_norm", "reflection_pad2d", "reflection_pad3d",
                               "replication_pad2d", "replication_pad3d"}) {
    adapters.add<kOnCpu, with_contiguous_result<0>>({op, op + "_backward"}, how);
  }
  adapters.add<kOnCpu, with_contiguous_result<0>>({"max_unpool2d", "max_unpool3d"}, how);
  adapters.add<kOnCpu, singular_values<true>>({"_linalg_svd"}, how);
  adapters.add<kOnCpu, singular_values<false>>({"_linalg_svd.U"}, how);
  adapters.add<kOnCpu, with_column_major_result>({"nonzero_static"}, how);
  adapters.add<kOnCpu, least_squares>({"linalg_lstsq.out"}, how);
  adapters.add<kOnCpu, log_sigmoid>({"log_sigmoid_forward"}, how);
  adapters.add<kOnCpu, log_sigmoid_backward>({"log_sigmoid_backward"}, how);
  adapters.add<kOnCpu, log_sigmoid_backward_out>({"log_sigmoid_backward.grad_input"}, how);
  adapters.add<kOnCpu, embedding_bag>({"_embedding_bag", "_embedding_bag_forward_only"}, how);
}
const AdapterFile kCudaResultAdapters(add_cuda_result_adapters);

}  // namespace
}  // namespace dipu::backend
