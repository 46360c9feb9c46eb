// Matrix products with an `out_dtype`, which only CUDA has.

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

void product_in_dtype(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
  const NamedArguments arguments(op, *stack);
  const bool has_addend = !arguments["beta"].isNone();
  const size_t first = stack->size() - op.schema().arguments().size() + (has_addend ? 1 : 0);
  const Tensor left = (*stack)[first].toTensor();
  const Tensor right = (*stack)[first + 1].toTensor();
  const at::ScalarType dtype = arguments["out_dtype"].toScalarType();
  TORCH_CHECK(left.dtype() == right.dtype(), "Both matrices must have the same dtype, but got ",
              left.scalar_type(), " and ", right.scalar_type());
  TORCH_CHECK(dtype == left.scalar_type() ||
                  (dtype == at::kFloat && c10::isReducedFloatingType(left.scalar_type())),
              "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs, but got ",
              dtype, " for ", left.scalar_type());

  Stack plain = {left.to(dtype), right.to(dtype)};
  if (has_addend) {
    plain.insert(plain.begin(), arguments.tensor("self").to(dtype));
    torch::jit::push(plain, arguments["beta"], arguments["alpha"]);
  }
  c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "").callBoxed(plain);

  Tensor result = plain.back().toTensor();
  if (Tensor out = arguments.tensor("out"); out.defined()) {
    TORCH_CHECK(out.scalar_type() == dtype, "out_dtype is ", dtype, ", but `out` has dtype ",
                out.scalar_type());
    result = fill_out(out, result);
  }
  arguments.finish(*stack, std::move(result));
}

void add_matmul_out_dtype_adapters(Adapters& adapters) {
  for (const std::string op : {"mm", "bmm", "addmm", "baddbmm"}) {
    adapters.add<kOnCpu, product_in_dtype>(
        {op + ".dtype", op + ".dtype_out"},
        {.reason = "The CPU has no product with an `out_dtype`."});
  }
}
const AdapterFile kMatmulOutDtypeAdapters(add_matmul_out_dtype_adapters);

}  // namespace
}  // namespace dipu::backend
