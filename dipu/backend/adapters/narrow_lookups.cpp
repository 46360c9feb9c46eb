// 16-bit ops that touch a few elements of a language model's largest tensors: the embedding's
// gradient, and the loss over the vocabulary. Widening them whole would triple that memory.
#include <ATen/ops/_unique.h>
#include <ATen/ops/embedding_dense_backward.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/fallback/touched_elements.h"

namespace dipu::backend {
namespace {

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

// The targets of a class loss whose arguments the CPU's kernel has checked.
struct Targets {
  explicit Targets(const NamedArguments& arguments) {
    const Tensor input = arguments.tensor("self");
    dim = input.dim() > 1 ? 1 : 0;
    std::vector<int64_t> shape = input.sizes().vec();
    shape[dim] = 1;
    const Tensor target = arguments.tensor("target").to(at::kLong).reshape(shape);
    is_ignored = target.eq(arguments["ignore_index"].toInt());
    classes = target.masked_fill(is_ignored, 0);
    const Tensor by_class = arguments.tensor("weight");
    weights =
        by_class.defined() ? widened(by_class.take(classes)) : classes.new_ones(shape, at::kFloat);
    weights.masked_fill_(is_ignored, 0);
  }

  // -weight * value, and 0 for an ignored target whatever its value.
  [[nodiscard]] Tensor losses_for(const Tensor& values) const {
    return weights.mul(values).neg_().masked_fill_(is_ignored, 0);
  }

  int64_t dim;  // Of the classes. The tensors have the input's shape, but 1 there.
  Tensor is_ignored;
  Tensor classes;
  Tensor weights;
};

// In both directions the CPU's kernel checks the arguments and makes the results. What it has
// computed in 16 bits is then done again.
void class_loss(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const NamedArguments arguments(op, *stack);
  const Tensor input = arguments.tensor("self");
  op.redispatchBoxed(keys, stack);
  const int64_t reduction = arguments["reduction"].toInt();
  if (!is_narrow(input.scalar_type()) || input.numel() == 0 || reduction == at::Reduction::None) {
    return;
  }
  const Targets targets(arguments);
  const Tensor sum = targets.losses_for(input.gather(targets.dim, targets.classes)).sum();
  const Tensor total = targets.weights.sum();
  result_at(op, *stack, 0).copy_(reduction == at::Reduction::Mean ? sum.div(total) : sum);
  result_at(op, *stack, 1).copy_(total);
}

void class_loss_gradient(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack) {
  const NamedArguments arguments(op, *stack);
  const Tensor input = arguments.tensor("self");
  op.redispatchBoxed(keys, stack);
  if (!is_narrow(input.scalar_type()) || input.numel() == 0) return;
  const Targets targets(arguments);
  Tensor scale = widened(arguments.tensor("grad_output"));
  scale = scale.numel() == 1 ? scale.reshape({}) : scale.reshape_as(targets.classes);
  if (arguments["reduction"].toInt() == at::Reduction::Mean) {
    // float16 cannot hold the total of more than 65,504 targets.
    const Tensor total = widened(arguments.tensor("total_weight"));
    scale = scale.div(total.isinf().item<bool>() ? targets.weights.sum() : total);
  }
  scatter_bits(result_at(op, *stack, 0), targets.dim, targets.classes,
               targets.losses_for(scale).to(input.scalar_type()));
}

void add_narrow_lookup_adapters(Adapters& adapters) {
  const Adapter how{.reason = "It widens only the few 16-bit elements that it touches.",
                    .widens_itself = true};
  adapters.add<kOnCpu, embedding_gradient>({"embedding_dense_backward"}, how);
  for (const std::string op : {"nll_loss", "nll_loss2d"}) {
    adapters.add<kOnCpu, class_loss>({op + "_forward", op + "_forward.output"}, how);
    adapters.add<kOnCpu, class_loss_gradient>({op + "_backward", op + "_backward.grad_input"}, how);
  }
}
const AdapterFile kNarrowLookupAdapters(add_narrow_lookup_adapters);

}  // namespace
}  // namespace dipu::backend
