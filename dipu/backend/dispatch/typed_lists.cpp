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

// In place, there are no results.
std::vector<Tensor> run_lists(const Route& route, const ListPlanner& planner, DispatchKeySet keys,
                              ListArguments arguments) {
  std::vector<Tensor> results;
  const bool is_wanted_below = keys.has_any(c10::autograd_dispatch_keyset) &&
                               (!are_usual(keys) || concerns_autograd(arguments));
  const bool is_left_to_route = !is_wanted_below && is_any_capturing();
  if (!is_wanted_below && !is_left_to_route && planner.try_run(arguments, results)) return results;
  torch::jit::Stack stack = boxed(arguments);
  // Only the last step is autograd's: the vendor may have a second kernel for the op.
  route.run(keys, stack, is_wanted_below ? route.steps.size() - 1 : is_left_to_route ? 0 : 1);
  return stack.empty() ? results : stack[0].toTensorVector();
}

using ListsFactory = torch::CppFunction (*)(const Route&, const ListPlanner&);
using Factories = std::unordered_map<std::string, ListsFactory>;

template <typename Result, typename... Types>
void add_signature(Factories& factories) {
  factories[spelling_of(static_cast<Result (*)(Types...)>(nullptr))] =
      [](const Route& route, const ListPlanner& planner) {
        return torch::CppFunction([&route, &planner](DispatchKeySet keys, Types... arguments) {
          return static_cast<Result>(
              run_lists(route, planner, keys, std::array{ListArgument(arguments)...}));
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

// Null if the signature is not a common one.
ListsFactory factory_for(const c10::OperatorHandle& op) {
  static const auto* const factories = new Factories(common_signatures());
  const auto found = factories->find(spelling_of(op.schema()));
  return found != factories->end() ? found->second : nullptr;
}

}  // namespace

std::optional<torch::CppFunction> make_typed_lists(const Route& route, const ListPlanner& planner) {
  const ListsFactory make = factory_for(route.op);
  return make != nullptr ? std::optional(make(route, planner)) : std::nullopt;
}

bool may_skip_autograd(const Planner& planner) {
  // With a kernel for that key, PyTorch would count the versions itself, below autograd.
  return dynamic_cast<const ListPlanner*>(&planner) != nullptr &&
         factory_for(planner.op) != nullptr &&
         !planner.op.hasKernelForDispatchKey(DispatchKey::ADInplaceOrView);
}

}  // namespace dipu::backend
