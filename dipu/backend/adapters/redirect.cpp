#include "dipu/backend/adapters/private_use.h"
#include "dipu/backend/base/identity.h"

namespace dipu::backend {
namespace {

using c10::DispatchKey;

void rename_cuda_arguments(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  for (size_t i = stack.size() - op.schema().arguments().size(); i < stack.size(); ++i) {
    if (stack[i].isDevice() && stack[i].toDevice().is_cuda()) {
      stack[i] = c10::Device(device_type(), stack[i].toDevice().index());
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

}  // namespace

void redirect_cuda_requests(Registrar& registrar, const std::vector<c10::OperatorHandle>& ops) {
  for (const c10::OperatorHandle& op : ops) {
    const c10::FunctionSchema& schema = op.schema();
    if (!schema.name().starts_with("aten::") || !schema.argumentIndexWithName("device")) continue;
    const bool decomposes = op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
    if (decomposes && schema.name() == "aten::to") {
      for (const DispatchKey key : {DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1}) {
        registrar.add(op, key, torch::CppFunction::makeFromBoxedFunction<move_to_device>());
      }
    }
    if (decomposes) continue;
    for (const DispatchKey functionality : kFunctionalities) {
      registrar.add(op, key_for(functionality, at::kCUDA),
                    torch::CppFunction::makeFromBoxedFunction<create_on_device>());
    }
  }
}

}  // namespace dipu::backend
