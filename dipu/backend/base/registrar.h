#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "dipu/backend/base/identity.h"

namespace dipu::backend {

// The kinds of tensor that have a dispatch key for each device type.
inline constexpr std::array kFunctionalities = {
    c10::DispatchKey::Dense, c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr,
    c10::DispatchKey::NestedTensor, c10::DispatchKey::Quantized};

inline c10::DispatchKey key_for(c10::DispatchKey functionality, c10::DeviceType type) {
  return c10::toRuntimePerBackendFunctionalityKey(functionality, backend_of(type));
}

// Every op that has a schema now.
std::vector<c10::OperatorHandle> defined_ops();
// By its whole name, such as "aten::add.Tensor".
std::optional<c10::OperatorHandle> find_op(const std::string& name);
// Without the namespace: "add.Tensor".
std::string bare_name_of(const c10::OperatorHandle& op);

// Registers kernels for good. While it lives, PyTorch's warning about replacing a kernel is
// dropped.
class Registrar final : private c10::WarningHandler {
 public:
  void add(const c10::OperatorHandle& op, c10::DispatchKey key, torch::CppFunction kernel);
  void add_fallback(c10::DispatchKey key, torch::CppFunction kernel);

 private:
  void process(const c10::Warning& warning) override;
  torch::Library& library(const std::string& name_space, c10::DispatchKey key);

  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard handler_{this};
  // PyTorch gives that warning once. This keeps the once for a replacement of the user's.
  c10::WarningUtils::WarnAlways warn_always_{true};
  // Never freed, since a library takes its kernels with it.
  std::map<std::pair<std::string, c10::DispatchKey>, torch::Library*> libraries_;
};

}  // namespace dipu::backend
