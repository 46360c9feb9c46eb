// Convolution picks among NVIDIA's kernels for CUDA tensors, so the fallback takes it whole.
#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/base/registrar.h"

namespace dipu::backend {
namespace {

// cuDNN's rule, which torch_dipu/_patches/fake_tensor.py gives FakeTensor too. The CPU's depends
// on the kernel that it picks. A 1-D convolution is a 2-D one over a contiguous input of height 1.
at::MemoryFormat result_format(const Tensor& input, const Tensor& weight) {
  if (input.scalar_type() == at::kDouble) return at::MemoryFormat::Contiguous;
  if (weight.dim() == 3) return weight.unsqueeze(2).suggest_memory_format();
  const at::MemoryFormat format = input.suggest_memory_format();
  return format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
}

void convolve(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const NamedArguments arguments(op, *stack);
  op.redispatchBoxed(keys, stack);
  const at::MemoryFormat format =
      result_format(arguments.tensor("input"), arguments.tensor("weight"));
  for (size_t i = 0; i < op.schema().returns().size(); ++i) {
    Tensor& result = result_at(op, *stack, i);
    if (!result.defined() || result.dim() < 3) continue;
    result = result.dim() == 3 && format == at::MemoryFormat::ChannelsLast
                 ? result.unsqueeze(2).contiguous(format).squeeze(2)
                 : result.contiguous(format);
  }
}

const c10::OperatorHandle& public_form() {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::convolution", "");
  return op;
}

// `_convolution` ends in flags for cuDNN. Traced programs call it, and get a vendor's kernel so.
void without_flags(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack,
                   op.schema().arguments().size() - public_form().schema().arguments().size());
  public_form().callBoxed(stack);
}

// torch.jit.trace does not record `convolution`, but the `_convolution` that its usual kernel
// calls.
void trace(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (NamedArguments(op, *stack).tensor("input").device().type() == device_type()) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  }
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::Tracer), stack);
}

void add_convolution_adapters(Adapters& adapters) {
  adapters.add<kOnCpu, convolve>(
      {"convolution", "convolution_backward"},
      {.reason = "PyTorch's composite would choose one of NVIDIA's kernels."});
  adapters.add<kOnDevice, without_flags>(
      {"_convolution"}, {.reason = "It calls `convolution`, without cuDNN's flags."});
  Registrar().add(public_form(), c10::DispatchKey::Tracer,
                  torch::CppFunction::makeFromBoxedFunction<trace>());
}
const AdapterFile kConvolutionAdapters(add_convolution_adapters);

}  // namespace
}  // namespace dipu::backend
