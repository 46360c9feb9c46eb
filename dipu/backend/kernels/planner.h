// Planners prepare an op's calls for a vendor's kernel: they check the arguments and allocate
// results.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <vector>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/vendor_kernel.h"

namespace dipu::backend {

enum class Form : uint8_t { kFunctional, kInPlace, kOut };

// From one overload to the kernel that serves it.
class Planner {
 public:
  Planner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form)
      : kernel(kernel), op(op), form(form), roles(op.schema()) {}
  virtual ~Planner() = default;

  // If the kernel takes the call, replaces the arguments by the results. Otherwise changes nothing,
  // and leaves it to the next step to raise any error that the arguments deserve.
  virtual bool try_run(torch::jit::Stack& stack) const = 0;
  // Which calls it offers to the kernel, for `dipu info --op`.
  [[nodiscard]] virtual const char* takes() const = 0;

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments_on(const torch::jit::Stack& stack) const {
    return torch::jit::last(stack, roles.size());
  }

  // Replaces the arguments by `results`.
  template <typename Results>
  bool finish(torch::jit::Stack& stack, Results& results) const {
    torch::jit::drop(stack, roles.size());
    for (auto& result : results) stack.emplace_back(std::move(result));
    return true;
  }

  const VendorKernel& kernel;
  const c10::OperatorHandle op;
  const Form form;
  const ArgumentRoles roles;
};

using Planners = std::vector<std::unique_ptr<Planner>>;

// Each gives the planners of a kernel of its family, and none for any other kernel.
Planners reduction_planners(const VendorKernel& kernel);
Planners list_planners(const VendorKernel& kernel);
Planners flat_planners(const VendorKernel& kernel);
Planners structured_planners(const VendorKernel& kernel);
Planners composite_planners(const VendorKernel& kernel);
// For any other op whose results a kernel can allocate or write.
Planners direct_planners(const VendorKernel& kernel);

// Whether PyTorch has only a decomposition for it, and so takes it apart above autograd.
inline bool is_decomposed(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd);
}

// Whether a call with these keys meets nothing but autograd on its way to a dense kernel.
inline bool are_usual(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kUsual =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView |
      c10::DispatchKeySet({c10::DispatchKey::Dense, c10::DispatchKey::BackendSelect});
  return has_only(keys, kUsual);
}

// False where the program allows only the math form of attention, as it must for a second
// derivative.
inline bool may_fuse_attention() {
  const at::Context& allowed = at::globalContext();
  return allowed.userEnabledFlashSDP() || allowed.userEnabledMemEfficientSDP() ||
         allowed.userEnabledCuDNNSDP() || allowed.userEnabledOverrideableSDP();
}

}  // namespace dipu::backend
