// 16-bit gradients of lookups. They are as large as the table and mostly zero, so widening them
// whole would triple the memory that a language model's largest tensors take.
#include <ATen/ops/_unique.h>
#include <ATen/ops/embedding_dense_backward.h>

#include "dipu/backend/fallback/touched_elements.h"
#include "dipu/backend/ops/kernel_support.h"
#include "dipu/backend/ops/routes.h"

namespace dipu::backend {
namespace {

using at::Tensor;

Tensor embedding_gradient(const Tensor& gradient, const Tensor& indices, int64_t rows,
                          int64_t padding_row, bool scales_by_frequency) {
  if (!is_narrow(gradient.scalar_type())) {
    return at::embedding_dense_backward(gradient, indices, rows, padding_row, scales_by_frequency);
  }
  const auto [used, places] = at::_unique(indices, /*sorted=*/true, /*return_inverse=*/true);
  const Tensor sums = at::embedding_dense_backward(widened(gradient), places, used.numel(),
                                                   /*padding_idx=*/-1, scales_by_frequency);
  sums.masked_fill_(used.eq(padding_row).unsqueeze(1), 0);
  return gradient.new_zeros({rows, sums.size(1)})
      .index_copy_(0, used.to(at::kLong), sums.to(gradient.scalar_type()));
}

void class_loss_gradient(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack) {
  const NamedArguments arguments(op, *stack);
  const Tensor input = arguments.tensor("self");
  op.redispatchBoxed(keys, stack);
  if (!is_narrow(input.scalar_type()) || input.numel() == 0) return;
  // The kernel has checked the arguments and given the zeros. The targets' elements are done again.
  const Tensor target = arguments.tensor("target").to(at::kLong);
  const Tensor is_ignored = target.eq(arguments["ignore_index"].toInt());
  const Tensor classes = target.masked_fill(is_ignored, 0);
  const Tensor by_class = arguments.tensor("weight");
  const Tensor weights = (by_class.defined() ? widened(by_class.take(classes))
                                             : classes.new_ones(classes.sizes(), at::kFloat))
                             .masked_fill_(is_ignored, 0);
  Tensor scale = widened(arguments.tensor("grad_output")).neg();
  if (arguments["reduction"].toInt() == at::Reduction::Mean) {
    // float16 cannot hold the total of more than 65,504 targets.
    const Tensor total = widened(arguments.tensor("total_weight"));
    scale = scale.div(total.isinf().item<bool>() ? weights.sum() : total);
  }
  const Tensor values = weights.mul(scale).masked_fill_(is_ignored, 0).to(input.scalar_type());
  const int64_t dim = input.dim() > 1 ? 1 : 0;
  std::vector<int64_t> shape = input.sizes().vec();
  shape[dim] = 1;
  scatter_bits(result_at(op, *stack, 0), dim, classes.reshape(shape), values.reshape(shape));
}

}  // namespace

void add_narrow_gradient_routes(Routes& routes) {
  routes.on_cpu<embedding_gradient>("embedding_dense_backward");
  for (const std::string op : {"nll_loss_backward", "nll_loss2d_backward"}) {
    routes.on_cpu_boxed<class_loss_gradient>(op);
    routes.on_cpu_boxed<class_loss_gradient>(op + ".grad_input");
  }
}

}  // namespace dipu::backend
