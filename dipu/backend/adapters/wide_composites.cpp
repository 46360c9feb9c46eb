// Ops that PyTorch makes of several others, and whose 16-bit form would round, or overflow, between
// them. Their parts run on the device as usual, but in float32.
#include <ATen/autocast_mode.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/recurrent_layers.h"
#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/fallback/precision.h"

namespace dipu::backend {
namespace {

// The CPU has no kernel of its own for these ops, so its entry is the composite one.
void run_parts(const c10::OperatorHandle& op, Stack* stack) {
  if (op.schema().argumentIndexWithName("num_layers") && try_run_whole_sequences(op, *stack))
    return;
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

void parts_in_float32(const c10::OperatorHandle& op, Stack* stack) {
  const std::span<IValue> arguments = arguments_of(op, *stack);
  const auto parts = [&] { run_parts(op, stack); };
  const std::optional<int> asked = op.schema().argumentIndexWithName("dtype");
  if (asked && arguments[*asked].isNone())
    arguments[*asked] = c10::get_default_dtype_as_scalartype();
  const auto dtype = narrow_dtype_of(op, arguments);
  if (!dtype) return parts();
  const BelowAutograd below_autograd;
  run_widened(op, *stack, parts, {.result = *dtype});
}

// The conversions are differentiable, so the gradients are computed in float32 too.
void run_converted(const c10::OperatorHandle& op, Stack* stack, at::ScalarType result_dtype) {
  const size_t first = stack->size() - op.schema().arguments().size();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (size_t i = first; i < stack->size(); ++i) {
    convert_tensors((*stack)[i], [](Tensor&& tensor) {
      return is_narrow(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
    });
  }
  run_parts(op, stack);
  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = (*stack)[i].toTensor().to(result_dtype);
  }
}

void run_converted_if_narrow(const c10::OperatorHandle& op, Stack* stack) {
  const auto dtype = narrow_dtype_of(op, arguments_of(op, *stack));
  dtype ? run_converted(op, stack, *dtype) : run_parts(op, stack);
}

bool is_autocast(const Tensor& input) {
  return at::autocast::is_autocast_enabled(device_type()) &&
         at::autocast::is_eligible(input, device_type());
}

// Autograd would add up a weight's gradient step by step in 16 bits. cuDNN does it in one product.
void recurrent_layers(const c10::OperatorHandle& op, Stack* stack) {
  is_autocast(arguments_of(op, *stack)[0].toTensor())
      ? run_converted(op, stack, at::autocast::get_autocast_dtype(device_type()))
      : run_converted_if_narrow(op, stack);
}

// Its gradient is the exponential of what its forward saved. Autocast gives this loss float32.
void connectionist_loss(const c10::OperatorHandle& op, Stack* stack) {
  is_autocast(arguments_of(op, *stack)[0].toTensor()) ? run_converted(op, stack, at::kFloat)
                                                      : run_converted_if_narrow(op, stack);
}

// With smoothing, or probabilities as targets, it sums all the terms before it takes their mean.
// Autocast does that sum in float32.
void cross_entropy(const c10::OperatorHandle& op, Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = arguments_of(op, *stack);
  const bool has_bare_sum =
      arguments[1].toTensor().is_floating_point() || arguments.back().toDouble() > 0;
  has_bare_sum && !is_autocast(arguments[0].toTensor()) ? run_converted_if_narrow(op, stack)
                                                        : run_parts(op, stack);
}

void add_wide_composite_adapters(Adapters& adapters) {
  const Adapter how{.reason = "Its parts run in float32, since 16 bits would round between them."};
  adapters.add<kOnDevice, parts_in_float32>({"_euclidean_dist",
                                             "_grid_sampler_2d_cpu_fallback",
                                             "_grid_sampler_2d_cpu_fallback_backward",
                                             "_trilinear",
                                             "affine_grid_generator",
                                             "bartlett_window",
                                             "bartlett_window.periodic",
                                             "binary_cross_entropy_with_logits",
                                             "blackman_window",
                                             "blackman_window.periodic",
                                             "conv_tbc",
                                             "dist",
                                             "fft_fftfreq",
                                             "fft_fftfreq.out",
                                             "fft_rfftfreq",
                                             "fft_rfftfreq.out",
                                             "hamming_window",
                                             "hamming_window.periodic",
                                             "hamming_window.periodic_alpha",
                                             "hamming_window.periodic_alpha_beta",
                                             "hann_window",
                                             "hann_window.periodic",
                                             "logsumexp",
                                             "logsumexp.out",
                                             "soft_margin_loss",
                                             "soft_margin_loss.out",
                                             "soft_margin_loss_backward",
                                             "soft_margin_loss_backward.grad_input"},
                                            how);
  // These call a kernel that only the CPU and NVIDIA have, so the fallback takes them whole.
  adapters.add<kOnCpu, parts_in_float32>(
      {"kaiser_window", "kaiser_window.beta", "kaiser_window.periodic"}, how);

  // PyTorch has derivatives only for the parts of these ops, so they are met above autograd.
  const Adapter above_autograd{.reason = how.reason,
                               .kinds = {DispatchKey::Dense, DispatchKey::AutogradFunctionality}};
  for (const std::string op : {"gru", "lstm", "rnn_relu", "rnn_tanh"}) {
    adapters.add<kOnDevice, recurrent_layers>({op + ".data", op + ".input"}, above_autograd);
  }
  adapters.add<kOnDevice, connectionist_loss>({"ctc_loss.IntList", "ctc_loss.Tensor"},
                                              above_autograd);
  adapters.add<kOnDevice, cross_entropy>({"cross_entropy_loss"}, above_autograd);
}
const AdapterFile kWideCompositeAdapters(add_wide_composite_adapters);

}  // namespace
}  // namespace dipu::backend
