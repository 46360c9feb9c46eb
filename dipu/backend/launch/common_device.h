#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"

namespace dipu::backend {

// Finds the device that a call runs on, and raises CUDA's error for tensors on different devices.
class CommonDevice {
 public:
  explicit CommonDevice(const ArgumentRoles& roles) : roles_(&roles) {}

  void see(c10::Device asked_for) {
    if (!common_ && asked_for.type() == device_type()) common_ = asked_for;
  }

  void see(size_t argument, const at::Tensor& tensor) {
    const ArgumentRole& role = (*roles_)[argument];
    if ((role.is_fill_value || (role.fills_only_devices && common_)) && tensor.dim() == 0) return;
    const c10::Device device = tensor.device();
    see(device);
    if (stray_ || device == common_) return;
    const bool is_cpu_scalar = tensor.dim() == 0 && !role.is_written;
    if (!device.is_cpu() || !(is_cpu_scalar || role.may_be_on_cpu)) stray_ = {argument, device};
  }

  void see(size_t argument, const c10::IValue& value) {
    if ((*roles_)[argument].is_device && value.isDevice()) see(value.toDevice());
    for_each_tensor(value, [&](const at::Tensor& tensor) { see(argument, tensor); });
  }

  [[nodiscard]] bool is_named() const { return common_.has_value(); }
  [[nodiscard]] bool has_stray() const { return stray_.has_value(); }

  // Its current stream. If the arguments name no device, that of the current one.
  [[nodiscard]] Stream& stream_for(const c10::OperatorHandle& op) const {
    if (!common_) return current_stream_at(-1);
    TORCH_CHECK(!stray_ || op.operator_name().name != "aten::index",
                "indices should be either on cpu or on the same device as the indexed tensor (",
                stray_->first == 0 ? stray_->second : *common_, ")");
    TORCH_CHECK(!stray_,
                "Expected all tensors to be on the same device, but found at least two devices, ",
                *common_, " and ", stray_->second, "! (when checking argument '",
                op.schema().arguments()[stray_->first].name(), "' of ", op.operator_name(), ")");
    return current_stream_at(common_->index());
  }

 private:
  const ArgumentRoles* roles_;
  std::optional<c10::Device> common_;
  std::optional<std::pair<size_t, c10::Device>> stray_;
};

}  // namespace dipu::backend
