// PyTorch lists CUDA's ops for each autocast policy. These kernels apply the policies boxed, since
// instantiating its templates for each op takes minutes to compile.
#include <ATen/autocast_mode.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/arguments.h"

namespace dipu::backend {
namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

void call_without_autocast(const c10::OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
  op.callBoxed(stack);
}

void call_cast(const c10::OperatorHandle& op, Stack* stack, at::ScalarType dtype) {
  for (c10::IValue& argument : arguments_of(op, *stack)) {
    convert_tensors(argument, [&](const at::Tensor& tensor) {
      return at::autocast::cached_cast(dtype, tensor, kType);
    });
  }
  call_without_autocast(op, stack);
}

void in_lower_precision(const c10::OperatorHandle& op, Stack* stack) {
  call_cast(op, stack, at::autocast::get_autocast_dtype(kType));
}

void in_float32(const c10::OperatorHandle& op, Stack* stack) { call_cast(op, stack, at::kFloat); }

void in_widest(const c10::OperatorHandle& op, Stack* stack) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kType);
  for (const c10::IValue& argument : arguments_of(op, *stack)) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      widest = at::autocast::prioritize(widest, tensor, kType);
    });
  }
  call_cast(op, stack, widest);
}

void with_float32_result(const c10::OperatorHandle& op, Stack* stack) {
  const auto arguments = arguments_of(op, *stack);
  const auto dtype = op.schema().argumentIndexWithName("dtype");
  if (dtype && arguments[*dtype].isNone() &&
      at::autocast::is_eligible(arguments[0].toTensor(), kType)) {
    arguments[*dtype] = at::kFloat;
  }
  call_without_autocast(op, stack);
}

void refuse_binary_cross_entropy(const c10::OperatorHandle& /*op*/, Stack* /*stack*/) {
  TORCH_CHECK(false,
              "binary_cross_entropy and BCELoss are unsafe to autocast. Pass logits to "
              "binary_cross_entropy_with_logits or BCEWithLogitsLoss instead.");
}

struct Name {
  const char* op;
  const char* overload = "";
};

template <c10::KernelFunction::BoxedKernelFunction* kernel>
void add_policy(Registrar& registrar, std::initializer_list<Name> names) {
  for (const Name& name : names) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.op, name.overload);
    registrar.add(op, DispatchKey::AutocastPrivateUse1,
                  torch::CppFunction::makeFromBoxedFunction<kernel>());
  }
}

}  // namespace

void add_private_use_autocast(Registrar& registrar) {
#define DIPU_NAME(op, ...) Name{"aten::" #op, #__VA_ARGS__},
  add_policy<in_lower_precision>(registrar, {AT_FORALL_LOWER_PRECISION_FP(DIPU_NAME)});
  add_policy<in_float32>(registrar, {AT_FORALL_FP32(DIPU_NAME)});
  add_policy<with_float32_result>(registrar, {AT_FORALL_FP32_SET_OPT_DTYPE(DIPU_NAME)});
  add_policy<in_widest>(registrar, {AT_FORALL_PROMOTE(DIPU_NAME)});
#undef DIPU_NAME
  add_policy<in_float32>(registrar, {{"aten::norm", "Scalar"}, {"aten::norm", "ScalarOpt_dim"}});
  add_policy<refuse_binary_cross_entropy>(registrar, {{"aten::binary_cross_entropy"}});
  registrar.add_fallback(DispatchKey::AutocastPrivateUse1, torch::CppFunction::makeFallthrough());
}

}  // namespace dipu::backend
