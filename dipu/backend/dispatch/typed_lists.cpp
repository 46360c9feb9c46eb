#include "dipu/backend/dispatch/typed_lists.h"

#include <ATen/core/grad_mode.h>

#include <unordered_map>

#include "dipu/backend/base/recorder.h"
#include "dipu/backend/dispatch/signatures.h"

namespace dipu::backend {
namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::DispatchKeySet;
using List = at::TensorList;
using Number = const at::Scalar&;
using Numbers = at::ArrayRef<at::Scalar>;

bool concerns_autograd(ListArguments arguments) {
  const bool records = at::GradMode::is_enabled();
  for (const ListArgument& argument : arguments) {
    for (const Tensor& tensor : argument.all_tensors()) {
      if (tensor.unsafeGetTensorImpl()->autograd_meta() == nullptr) continue;
      if ((records && tensor.requires_grad()) || tensor._fw_grad(0).defined()) return true;
    }
  }
  return false;
}

class ListsOrNext {
 public:
  ListsOrNext(const ListRoute& route, DispatchKey key)
      : route_(&route), next_(route.op.getComputedKernelForDispatchKey(key)) {}

  // In place, there are no results.
  [[nodiscard]] std::vector<Tensor> run(DispatchKeySet keys, ListArguments arguments) const {
    std::vector<Tensor> results;
    const bool is_wanted_below = keys.has_any(c10::autograd_dispatch_keyset) &&
                                 (!are_usual(keys) || concerns_autograd(arguments));
    if (!is_wanted_below && route_->try_run(arguments, results)) return results;
    torch::jit::Stack stack = boxed(arguments);
    if (is_wanted_below || !is_any_capturing() || !try_capture(route_->op, route_->roles, stack)) {
      next_.callBoxed(route_->op, keys, &stack);
    }
    return stack.empty() ? results : stack[0].toTensorVector();
  }

 private:
  const ListRoute* route_;
  c10::SafeKernelFunction next_;
};

using Factory = torch::CppFunction (*)(const ListRoute&, DispatchKey);
using Factories = std::unordered_map<std::string, Factory>;

template <typename Result, typename... Types>
void add_signature(Factories& factories) {
  factories[spelling_of(static_cast<Result (*)(Types...)>(nullptr))] = [](const ListRoute& route,
                                                                          DispatchKey key) {
    return torch::CppFunction(
        [kernel = ListsOrNext(route, key)](DispatchKeySet keys, Types... arguments) {
          return static_cast<Result>(kernel.run(keys, std::array{ListArgument(arguments)...}));
        });
  };
}

template <typename... Types>
void add_forms(Factories& factories) {
  add_signature<void, List, Types...>(factories);
  add_signature<std::vector<Tensor>, List, Types...>(factories);
}

Factories common_signatures() {
  Factories factories;
  add_forms<>(factories);
  add_forms<List>(factories);
  add_forms<Number>(factories);
  add_forms<Numbers>(factories);
  add_forms<List, List>(factories);
  add_forms<List, Number>(factories);
  return factories;
}

}  // namespace

bool add_unboxed_lists(Registrar& registrar, const ListRoute& route) {
  static const auto* const factories = new Factories(common_signatures());
  const auto found = factories->find(spelling_of(route.op.schema()));
  if (found == factories->end()) return false;
  const auto add = [&](DispatchKey functionality) {
    const DispatchKey key = key_for(functionality, device_type());
    registrar.add(route.op, key, found->second(route, key));
  };
  // With a kernel for that key, PyTorch would count the versions itself, between the two.
  if (!route.op.hasKernelForDispatchKey(DispatchKey::ADInplaceOrView)) {
    add(DispatchKey::AutogradFunctionality);
  }
  add(DispatchKey::Dense);
  return true;
}

}  // namespace dipu::backend
