#include "dipu/backend/dispatch/kernel_step.h"

#include <unordered_map>
#include <unordered_set>

#include "dipu/backend/base/recorder.h"
#include "dipu/backend/dispatch/autocompare.h"
#include "dipu/backend/dispatch/typed_entry.h"
#include "dipu/backend/dispatch/typed_lists.h"
#include "dipu/backend/kernels/flat.h"
#include "dipu/core/settings/op_list.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::jit::Stack;

std::unordered_map<c10::OperatorHandle, const KernelRoute*>& tiled_routes() {
  static auto* const routes = new std::unordered_map<c10::OperatorHandle, const KernelRoute*>;
  return *routes;
}

bool is_decomposed(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd);
}

// Where an op first meets the device.
std::vector<DispatchKey> keys_of(const c10::OperatorHandle& op) {
  std::vector keys = {key_for(DispatchKey::Dense, device_type())};
  if (is_decomposed(op)) keys.push_back(key_for(DispatchKey::AutogradFunctionality, device_type()));
  return keys;
}

// Whether a mode, a transform or autocast is waiting to see the parts of a composite op.
bool are_parts_awaited(DispatchKeySet keys) {
  const DispatchKey autocast =
      device_type() == at::kCUDA ? DispatchKey::AutocastCUDA : DispatchKey::AutocastPrivateUse1;
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return !are_usual(keys | local.included_) || !local.excluded_.has(autocast);
}

class KernelOrNext final : public c10::OperatorKernel {
 public:
  KernelOrNext(const KernelRoute& route, c10::SafeKernelFunction next, bool is_compared)
      : route_(&route),
        next_(std::move(next)),
        is_composite_(is_decomposed(route.op)),
        is_compared_(is_compared) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) const {
    const auto next = [&](Stack& arguments) { next_.callBoxed(op, keys, &arguments); };
    if (is_composite_ && are_parts_awaited(keys)) return next(*stack);
    // A composite's gradient needs state of the kernel's own, whose shape only running it tells.
    if (is_any_capturing() && !(is_composite_ && at::GradMode::is_enabled()) &&
        try_capture(op, route_->roles, *stack)) {
      return;
    }
    const bool was_taken =
        is_compared_ ? try_run_compared(*route_, *stack, next) : route_->try_run(*stack);
    if (!was_taken) next(*stack);
  }

 private:
  const KernelRoute* route_;
  c10::SafeKernelFunction next_;
  bool is_composite_;
  bool is_compared_;
};

// For a forced op that is made of others.
class NextWithoutKernels final : public c10::OperatorKernel {
 public:
  explicit NextWithoutKernels(c10::SafeKernelFunction next) : next_(std::move(next)) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) const {
    const KernelsOff kernels_off;
    next_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction next_;
};

// Wherever the op meets the device, replaces its kernel by `make(that kernel)`.
template <typename Make>
void wrap(Registrar& registrar, const c10::OperatorHandle& op, const Make& make) {
  // A kernel at the dense key changes what PyTorch would choose at the other.
  std::vector<std::pair<DispatchKey, c10::SafeKernelFunction>> present;
  for (const DispatchKey key : keys_of(op)) {
    present.emplace_back(key, op.getComputedKernelForDispatchKey(key));
  }
  for (auto& [key, next] : present) {
    registrar.add(op, key, torch::CppFunction::makeFromBoxedFunctor(make(std::move(next))));
  }
}

KernelRoutes routes_of(const VendorKernel& kernel) {
  if (is_decomposed(kernel.op())) return composite_routes(kernel);
  for (const auto family :
       {reduction_routes, list_routes, flat_routes, structured_routes, direct_routes}) {
    if (KernelRoutes routes = family(kernel); !routes.empty()) return routes;
  }
  return {};
}

// The name of a kernel, or of its `out=` form, which is DIPU's for it, stands for all its routes.
bool is_named(const OpList& list, const KernelRoute& route, const KernelRoutes& all) {
  return list.has(bare_name_of(route.op)) || list.has(bare_name_of(route.kernel.op())) ||
         std::ranges::any_of(all, [&](const auto& other) {
           return other->form == Form::kOut && list.has(bare_name_of(other->op));
         });
}

void notice_missing_overloads(const OpList& list, const KernelRoutes& routes) {
  const c10::OperatorHandle& op = routes.front()->op;
  const std::string name = bare_name_of(op);
  const std::string stem = name.substr(0, name.find('.'));
  if (!list.has(stem) || find_op(op.schema().name()) || is_named(list, *routes.front(), routes)) {
    return;
  }
  notice(concat(list.variable(), " has `", stem, "`, which does not match the kernel `", name,
                "`. A name includes its overload; `", stem, "\\..*` matches all of them."));
}

void add_route(Registrar& registrar, const KernelRoute& route, bool is_compared,
               bool is_listed_again, const Routes& particular) {
  if (route.kernel.has(DIPU_KERNEL_TAKES_FORMATS)) tiled_routes()[route.op] = &route;
  const auto* flat = dynamic_cast<const FlatRoute*>(&route);
  if (flat != nullptr && !is_compared &&
      !particular.find(c10::toString(route.op.operator_name()))) {
    const DispatchKey key = keys_of(route.op).front();
    Detours detours{.flat = flat};
    if (is_listed_again) detours.next = route.op.getComputedKernelForDispatchKey(key);
    if (auto unboxed = unboxed_fallback(route.op, detours)) {
      return registrar.add(route.op, key, std::move(*unboxed));
    }
  }
  const auto* lists = dynamic_cast<const ListRoute*>(&route);
  if (lists != nullptr && !is_compared && add_unboxed_lists(registrar, *lists)) return;
  wrap(registrar, route.op, [&](c10::SafeKernelFunction next) {
    return std::make_unique<KernelOrNext>(route, std::move(next), is_compared);
  });
}

// `passed_by` has the ops whose own kernels the list has turned off.
void force_composites(Registrar& registrar, const OpList& forced,
                      const std::unordered_set<c10::OperatorHandle>& passed_by) {
  for (const c10::OperatorHandle& op : defined_ops()) {
    const bool is_made_of_others =
        is_decomposed(op) || op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
        (op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU));
    if (!is_made_of_others || !op.schema().name().starts_with("aten::") ||
        !(passed_by.contains(op) || forced.has(bare_name_of(op)))) {
      continue;
    }
    wrap(registrar, op, [](c10::SafeKernelFunction next) {
      return std::make_unique<NextWithoutKernels>(std::move(next));
    });
  }
}

}  // namespace

void route_to_kernels(Registrar& registrar, const Routes& particular) {
  const OpList forced("DIPU_FORCE_FALLBACK_OPS_LIST", ".dipu_force_fallback_op_list.config");
  const OpList compared("DIPU_AUTOCOMPARE_OPS_LIST", ".specified_autocompare_op_list.config");
  static auto* const kept = new std::vector<KernelRoutes>;
  std::unordered_set<c10::OperatorHandle> passed_by;
  std::unordered_set<c10::OperatorHandle> listed;
  bool has_any = false;
  for (const VendorKernel& kernel : vendor_kernels()) {
    const KernelRoutes& routes = kept->emplace_back(routes_of(kernel));
    if (routes.empty()) {
      notice_unused(bare_name_of(kernel.op()),
                    "no kernel can return a view or a list, or be an in-place composite");
      continue;
    }
    const bool is_listed_again = !listed.insert(kernel.op()).second;
    notice_missing_overloads(forced, routes);
    notice_missing_overloads(compared, routes);
    for (const auto& route : routes) {
      if (is_named(forced, *route, routes)) {
        passed_by.insert(route->op);
        continue;
      }
      add_route(registrar, *route, is_named(compared, *route, routes), is_listed_again, particular);
      has_any = true;
    }
  }
  if (has_any && !forced.is_empty()) force_composites(registrar, forced, passed_by);
}

const KernelRoute* tiled_route_of(const c10::OperatorHandle& op) {
  const auto found = tiled_routes().find(op);
  return found != tiled_routes().end() ? found->second : nullptr;
}

}  // namespace dipu::backend
