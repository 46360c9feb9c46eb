// The fused LSTM and GRU cells, which ATen calls for every device but the CPU. Each saves its
// activated gates in a workspace of the size that CUDA's has.
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

using at::sigmoid_backward;
using at::tanh_backward;

Tensor biased(const Tensor& gates, const MaybeTensor& bias) {
  return is_given(bias) ? gates.add(given(bias)) : gates;
}

Tensor or_zeros(const MaybeTensor& gradient, const Tensor& like) {
  return is_given(gradient) ? given(gradient) : at::zeros_like(like);
}

Tensor bias_gradient(const Tensor& gates_gradient, bool has_bias) {
  return has_bias ? gates_gradient.sum(0) : Tensor();
}

void check_gates(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state,
                 int64_t gates) {
  TORCH_CHECK(state.dim() == 2 && input_gates.sizes() == hidden_gates.sizes() &&
                  input_gates.sizes() == c10::IntArrayRef({state.size(0), gates * state.size(1)}),
              "Expected gates of size (batch, ", gates, " * hidden) for a state of size ",
              state.sizes(), ", but got ", input_gates.sizes(), " and ", hidden_gates.sizes());
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                             const Tensor& cell, const MaybeTensor& input_bias,
                                             const MaybeTensor& hidden_bias) {
  check_gates(input_gates, hidden_gates, cell, 4);
  const Tensor workspace = biased(hidden_gates, hidden_bias).add(biased(input_gates, input_bias));
  const std::vector<Tensor> gates = workspace.chunk(4, 1);
  const Tensor& input = gates[0].sigmoid_();
  const Tensor& forget = gates[1].sigmoid_();
  const Tensor& candidate = gates[2].tanh_();
  const Tensor& output = gates[3].sigmoid_();
  const Tensor next_cell = forget.mul(cell).add_(input.mul(candidate));
  return {output.mul(next_cell.tanh()), next_cell, workspace};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const MaybeTensor& hidden_gradient,
                                                      const MaybeTensor& cell_gradient,
                                                      const Tensor& cell, const Tensor& next_cell,
                                                      const Tensor& workspace, bool has_bias) {
  if (!is_given(hidden_gradient) && !is_given(cell_gradient)) return {};
  const std::vector<Tensor> gates = workspace.chunk(4, 1);
  const auto& [input, forget, candidate, output] = std::tie(gates[0], gates[1], gates[2], gates[3]);
  const Tensor squashed = next_cell.tanh();
  const Tensor to_hidden = or_zeros(hidden_gradient, cell);
  const Tensor to_cell =
      tanh_backward(to_hidden.mul(output), squashed).add_(or_zeros(cell_gradient, cell));
  const Tensor to_gates = at::cat(
      {sigmoid_backward(to_cell.mul(candidate), input), sigmoid_backward(to_cell.mul(cell), forget),
       tanh_backward(to_cell.mul(input), candidate),
       sigmoid_backward(to_hidden.mul(squashed), output)},
      1);
  return {to_gates, to_cell.mul(forget), bias_gradient(to_gates, has_bias)};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                    const Tensor& hidden, const MaybeTensor& input_bias,
                                    const MaybeTensor& hidden_bias) {
  check_gates(input_gates, hidden_gates, hidden, 3);
  const std::vector<Tensor> from_input = biased(input_gates, input_bias).chunk(3, 1);
  const std::vector<Tensor> from_hidden = biased(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = from_hidden[0].add(from_input[0]).sigmoid_();
  const Tensor update = from_hidden[1].add(from_input[1]).sigmoid_();
  const Tensor candidate = from_input[2].add(from_hidden[2].mul(reset)).tanh_();
  return {hidden.sub(candidate).mul_(update).add_(candidate),
          at::cat({reset, update, candidate, hidden, from_hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& gradient,
                                                                     const Tensor& workspace,
                                                                     bool has_bias) {
  const std::vector<Tensor> saved = workspace.chunk(5, 1);
  const auto& [reset, update, candidate, hidden, hidden_candidate] =
      std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
  const Tensor to_hidden = gradient.mul(update);
  const Tensor to_update = sigmoid_backward(gradient.mul(hidden.sub(candidate)), update);
  const Tensor to_candidate = tanh_backward(gradient.sub(to_hidden), candidate);
  const Tensor to_reset = sigmoid_backward(to_candidate.mul(hidden_candidate), reset);
  const Tensor to_input_gates = at::cat({to_reset, to_update, to_candidate}, 1);
  const Tensor to_hidden_gates = at::cat({to_reset, to_update, to_candidate.mul(reset)}, 1);
  return {to_input_gates, to_hidden_gates, to_hidden, bias_gradient(to_input_gates, has_bias),
          bias_gradient(to_hidden_gates, has_bias)};
}

void add_recurrent_adapters(Adapters& adapters) {
  const Adapter how{.reason = "The CPU has no fused cell."};
  adapters.add<kOnCpu, lstm_cell>({"_thnn_fused_lstm_cell"}, how);
  adapters.add<kOnCpu, lstm_cell_backward>({"_thnn_fused_lstm_cell_backward_impl"}, how);
  adapters.add<kOnCpu, gru_cell>({"_thnn_fused_gru_cell"}, how);
  adapters.add<kOnCpu, gru_cell_backward>({"_thnn_fused_gru_cell_backward"}, how);
}
const AdapterFile kRecurrentAdapters(add_recurrent_adapters);

}  // namespace
}  // namespace dipu::backend
