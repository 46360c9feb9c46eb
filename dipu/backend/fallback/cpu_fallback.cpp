#include "dipu/backend/fallback/cpu_fallback.h"

#include "dipu/backend/fallback/tensor_mirrors.h"
#include "dipu/backend/identity.h"
#include "dipu/backend/launch.h"

namespace dipu::backend {
namespace {

[[noreturn]] void refuse_mixed_devices(const c10::OperatorHandle& op, size_t argument,
                                       c10::Device expected, c10::Device found) {
  TORCH_CHECK(false,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              expected, " and ", found, "! (when checking argument '",
              op.schema().arguments()[argument].name(), "' of ", op.operator_name(), ")");
}

}  // namespace

CpuFallback::CpuFallback(const c10::FunctionSchema& schema, c10::KernelFunction adapter)
    : roles_(schema), adapter_(std::move(adapter)) {}

// -1, the current device, if the arguments name none.
c10::DeviceIndex CpuFallback::common_device(const c10::OperatorHandle& op,
                                            c10::ArrayRef<c10::IValue> arguments) const {
  std::optional<c10::Device> common;
  std::optional<std::pair<size_t, c10::Device>> stray;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (roles_[i].is_device && arguments[i].isDevice() && !common) {
      const c10::Device asked = arguments[i].toDevice();
      if (asked.type() == device_type()) common = asked;
    }
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      const c10::Device device = tensor.device();
      if (!common && device.type() == device_type()) common = device;
      if (stray || device == common) return;
      const bool is_cpu_scalar = tensor.dim() == 0 && !roles_[i].is_written;
      if (!device.is_cpu() || !(is_cpu_scalar || roles_[i].may_be_on_cpu)) stray = {i, device};
    });
  }
  if (!common) return -1;
  if (stray) refuse_mixed_devices(op, stray->first, *common, stray->second);
  return common->index();
}

void CpuFallback::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                             torch::jit::Stack* stack) const {
  const size_t first = stack->size() - roles_.size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, roles_.size());
  Stream& stream = current_stream_at(common_device(op, arguments));

  std::optional<RandomDraw> random;
  for (size_t i = 0; i < roles_.size(); ++i) {
    if (!roles_[i].is_generator) continue;
    random = reserve_draw(arguments[i].toOptional<at::Generator>(), stream.device());
    (*stack)[first + i] = cpu_generator_for(*random);
  }

  const auto run = [&] {
    TensorMirrors mirrors(stream);
    for (size_t i = 0; i < roles_.size(); ++i) {
      c10::IValue& argument = (*stack)[first + i];
      if (roles_[i].is_device && argument.isDevice()) argument = c10::Device(at::kCPU);
      convert_tensors(argument, [&](at::Tensor&& tensor) {
        return mirrors.lend(std::move(tensor), roles_[i].is_written);
      });
    }
    mirrors.run([&] {
      const c10::DispatchKeySet cpu_keys = with_backend(keys, at::kCPU);
      adapter_.isValid() ? adapter_.callBoxed(op, cpu_keys, stack)
                         : op.redispatchBoxed(cpu_keys, stack);
    });
    for (size_t i = first; i < stack->size(); ++i) {
      convert_tensors((*stack)[i],
                      [&](at::Tensor&& result) { return mirrors.to_device(std::move(result)); });
    }
  };
  launch([&] { return describe_launch(LaunchKind::kFallback, op, stream, arguments, random); },
         run);
}

}  // namespace dipu::backend
