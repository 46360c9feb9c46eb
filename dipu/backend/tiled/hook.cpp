#include "dipu/backend/tiled/hook.h"

#include <torch/library.h>

#include <optional>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/dispatch/table.h"
#include "dipu/backend/tiled/conversion.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/backend/tiled/treatment.h"

namespace dipu::backend {
namespace {

DispatchKeySet below_hook(DispatchKeySet keys) {
  return keys &
         DispatchKeySet(DispatchKeySet::FULL_AFTER, keys.has(kTiledKey) ? kTiledKey : kLowTiledKey);
}

// Whether no autocast, mode, tracer, transform or unusual kind of tensor has a part in the call.
bool is_plain_call(DispatchKeySet below) {
  constexpr DispatchKeySet kPlain({DispatchKey::Dense, kLowTiledKey, DispatchKey::BackendSelect,
                                   DispatchKey::ADInplaceOrView,
                                   DispatchKey::AutogradFunctionality});
  return has_only(below, kPlain);
}

// `clone` and `to` preserve the memory format, and so keep a tiling wherever it can exist.
bool try_copy_tiled(const c10::OperatorHandle& op, Stack& stack) {
  const c10::ArrayRef<IValue> arguments = arguments_of(op, stack);
  const auto option = [&](const char* name, const auto& otherwise) {
    const auto place = op.schema().argumentIndexWithName(name);
    if (!place || arguments[*place].isNone()) return otherwise;
    return arguments[*place].to<std::decay_t<decltype(otherwise)>>();
  };
  const Tensor source = arguments.front().toTensor();
  const DipuFormat format = tiling_of(source)->format;
  const c10::ScalarType dtype = option("dtype", source.scalar_type());
  const c10::Device device = option("device", source.device());
  if (option("memory_format", at::MemoryFormat::Preserve) != at::MemoryFormat::Preserve ||
      option("layout", at::kStrided) != at::kStrided || option("pin_memory", false) ||
      !has_logical_shape(source) || !can_tile(format, source.sizes(), dtype, device)) {
    return false;
  }
  const Tensor copy = empty_tiled(format, source.sizes(), dtype, device);
  copy.copy_(source, option("non_blocking", false));
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(copy);
  return true;
}

// This goes round autograd, so it takes no call that needs it, and counts versions itself.
bool try_vendor_kernel(const c10::OperatorHandle& op, Stack& stack) {
  const Route* route = dense_route_of(op);
  if (route == nullptr) return false;
  const c10::ArrayRef<IValue> arguments = arguments_of(op, stack);
  bool is_suited = true;
  std::vector<Tensor> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for_each_tensor(arguments[i], [&](const Tensor& tensor) {
      is_suited &=
          !is_differentiated(tensor) && (tiling_of(tensor) == nullptr || has_logical_shape(tensor));
      if (is_written(op.schema(), arguments, i)) written.push_back(tensor);
    });
  }
  if (!is_suited || !route->try_run_on_tiled(stack)) return false;
  for (const Tensor& tensor : written) tensor.unsafeGetTensorImpl()->bump_version();
  return true;
}

// For PrivateUse1, PyTorch would ask that the two have the very same keys.
bool try_type_check(const c10::OperatorHandle& op, Stack& stack) {
  const c10::ArrayRef<IValue> arguments = arguments_of(op, stack);
  const auto keys = [&](size_t i) { return arguments[i].toTensor().key_set() - kTiledKeys; };
  if (keys(0) != keys(1)) return false;
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(true);
  return true;
}

// A wrapper around a tiled tensor may have copied its keys.
const Tiling* first_tiling(c10::ArrayRef<IValue> arguments) {
  const Tiling* first = nullptr;
  for (const IValue& argument : arguments) {
    for_each_tensor(argument, [&](const Tensor& tensor) {
      if (tensor.key_set().has(kTiledKey)) match_key_to_storage(tensor);
      if (first == nullptr) first = tiling_of(tensor);
    });
  }
  return first;
}

void run_on_tiled(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const DispatchKeySet below = below_hook(keys);
  const Tiling* tiling = first_tiling(arguments_of(op, *stack));
  const Treatment treatment =
      tiling != nullptr ? treatment_of(op.schema()) : Treatment::kBookkeeping;
  switch (treatment) {
    case Treatment::kView:
      return run_view(op, below, *stack);
    case Treatment::kTypeCheck:
      if (try_type_check(op, *stack)) return;
      [[fallthrough]];
    case Treatment::kBookkeeping:
      return op.redispatchBoxed(below, stack);
    case Treatment::kSet:
      op.redispatchBoxed(below, stack);
      return match_key_to_storage(stack->back().toTensor());
    case Treatment::kCopy:
      if (is_plain_call(below) && try_copy_tiled(op, *stack)) return;
      break;
    case Treatment::kValues:
    case Treatment::kOverwrites:
      if (is_plain_call(below) && try_vendor_kernel(op, *stack)) return;
      break;
  }
  run_on_logical_values(op, *stack, treatment != Treatment::kOverwrites);
}

void copy_tiled(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
  const c10::ArrayRef<IValue> arguments = arguments_of(op, *stack);
  const bool is_tiled = first_tiling(arguments) != nullptr;
  const Tensor& to = arguments[0].toTensor();
  const Tensor& from = arguments[1].toTensor();
  if (!is_tiled || !is_conversion(to, from)) return run_on_tiled(op, keys, stack);
  if (keys.has(kTiledKey)) return op.redispatchBoxed(below_hook(keys), stack);
  run_conversion(to, from, arguments[2].toBool());
  torch::jit::drop(*stack, 2);  // `to` stays, as the result.
}

// A library takes its kernels with it.
struct Registrations {
  Registrations() {
    using torch::CppFunction;
    for (torch::Library* hook : {&high, &low}) {
      hook->fallback(CppFunction::makeFromBoxedFunction<run_on_tiled>());
    }
    for (const DispatchKey key : {kTiledKey, kLowTiledKey}) {
      aten.impl("copy_", torch::dispatch(key, CppFunction::makeFromBoxedFunction<copy_tiled>()));
    }
    aten.impl("set_.source_Storage_storage_offset",
              torch::dispatch(DispatchKey::BackendSelect, TORCH_FN(set_storage_checked)));
  }

  torch::Library high{torch::Library::IMPL, "_", kTiledKey, __FILE__, __LINE__};
  torch::Library low{torch::Library::IMPL, "_", kLowTiledKey, __FILE__, __LINE__};
  torch::Library aten{torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__};
};

}  // namespace

void set_tiling_hook(bool is_installed) {
  static auto* const registrations = new std::optional<Registrations>;
  registrations->reset();
  if (is_installed) registrations->emplace();
}

}  // namespace dipu::backend
