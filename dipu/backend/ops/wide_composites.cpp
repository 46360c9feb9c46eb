// Ops that PyTorch makes of several others, and whose 16-bit form would round, or overflow, between
// them. Their parts run on the device as usual, but in float32.
#include <ATen/autocast_mode.h>

#include "dipu/backend/fallback/arguments.h"
#include "dipu/backend/fallback/precision.h"
#include "dipu/backend/ops/registrar.h"
#include "dipu/backend/ops/routes.h"

namespace dipu::backend {
namespace {

using at::Tensor;
using c10::DispatchKey;
using torch::jit::Stack;

// Each has a derivative of its own.
constexpr std::array kWideComposites = {
    "_euclidean_dist",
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
    "soft_margin_loss_backward.grad_input",
};

// Autograd would add up a recurrent weight's gradient step by step in 16 bits, where cuDNN does it
// in one product. CTC's gradient is the exponential of what its forward saved.
constexpr std::array kWideWithGradients = {
    "ctc_loss.IntList", "ctc_loss.Tensor", "gru.data",       "gru.input",     "lstm.data",
    "lstm.input",       "rnn_relu.data",   "rnn_relu.input", "rnn_tanh.data", "rnn_tanh.input",
};

// The CPU has no kernel of its own for these ops, so its entry is the composite one.
void run_parts(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

void parts_in_float32(const c10::OperatorHandle& op, Stack* stack) {
  const auto parts = [&] { run_parts(op, stack); };
  const auto dtype = narrow_dtype_of(op, torch::jit::last(*stack, op.schema().arguments().size()));
  if (!dtype) return parts();
  const BelowAutograd below_autograd;
  run_widened(op, *stack, parts, {.result = *dtype});
}

void parts_and_gradients_in_float32(const c10::OperatorHandle& op, Stack* stack) {
  const auto parts = [&] { run_parts(op, stack); };
  const size_t first = stack->size() - op.schema().arguments().size();
  const bool is_autocast = at::autocast::is_autocast_enabled(device_type()) &&
                           at::autocast::is_eligible((*stack)[first].toTensor(), device_type());
  const std::optional<at::ScalarType> dtype =
      is_autocast ? at::autocast::get_autocast_dtype(device_type())
                  : narrow_dtype_of(op, c10::ArrayRef(*stack).slice(first));
  if (!dtype) return parts();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (size_t i = first; i < stack->size(); ++i) {
    convert_tensors((*stack)[i], [](Tensor&& tensor) {
      return is_narrow(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
    });
  }
  parts();
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = (*stack)[i].toTensor().to(*dtype);
}

}  // namespace

void add_wide_composite_routes(Routes& routes) {
  for (const char* op : kWideComposites) routes.on_device_boxed<parts_in_float32>(op);
  Registrar registrar;
  for (const std::string name : kWideWithGradients) {
    routes.on_device_boxed<parts_and_gradients_in_float32>(name);
    if (const auto op = find_op("aten::" + name)) {
      registrar.add(*op, key_for(DispatchKey::AutogradFunctionality, device_type()),
                    torch::CppFunction::makeFromBoxedFunction<parts_and_gradients_in_float32>());
    }
  }
}

}  // namespace dipu::backend
