#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"

namespace dipu::backend {
namespace {

void rename_cuda_arguments(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  for (IValue& argument : arguments_of(op, stack)) {
    if (argument.isDevice() && argument.toDevice().is_cuda()) {
      argument = c10::Device(device_type(), argument.toDevice().index());
    }
  }
}

void create_on_device(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  rename_cuda_arguments(op, *stack);
  op.redispatchBoxed(with_backend(keys, device_type()), stack);
}

// Left alone, `to("cuda")` would copy a tensor that is already there.
void move_to_device(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  rename_cuda_arguments(op, *stack);
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

void add_redirect_adapters(Adapters& adapters) {
  if (mode() != Mode::kRedirected) return;
  adapters.add<kOnDevice, move_to_device>(
      {"to.device", "to.dtype_layout"},
      {.reason = "In this mode, \"cuda\" names the device too.",
       .kinds = {DispatchKey::Dense, DispatchKey::AutogradFunctionality}});
}
const AdapterFile kRedirectAdapters(add_redirect_adapters);

}  // namespace

void redirect_cuda_requests(Registrar& registrar) {
  for (const c10::OperatorHandle& op : defined_ops()) {
    const c10::FunctionSchema& schema = op.schema();
    if (!schema.name().starts_with("aten::") || !schema.argumentIndexWithName("device") ||
        op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
      continue;
    }
    for (const DispatchKey functionality : kFunctionalities) {
      registrar.add(op, key_for(functionality, at::kCUDA),
                    torch::CppFunction::makeFromBoxedFunction<create_on_device>());
    }
  }
}

}  // namespace dipu::backend
