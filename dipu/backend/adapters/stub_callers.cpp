// Composite ops that go round the dispatcher and call a DispatchStub, which for CUDA is either
// empty or NVIDIA's kernel.
#include <ATen/native/DispatchStub.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/base/identity.h"

namespace at::native {
// Wheels export this stub, but lack its header.
DECLARE_DISPATCH(Tensor (*)(const Tensor&, IntArrayRef), flatten_indices_stub)
}  // namespace at::native

namespace dipu::backend {
namespace {

void whole_composite(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack* stack) {
  op.redispatchBoxed(keys, stack);
}

// Where each column of a sparse tensor's indices points in a contiguous tensor of this size.
Tensor flatten_indices(const Tensor& indices, c10::IntArrayRef size) {
  Tensor places = indices.new_zeros({indices.size(1)});
  for (int64_t dim = 0; dim < indices.size(0); ++dim) places.mul_(size[dim]).add_(indices[dim]);
  return places;
}

void add_stub_caller_adapters(Adapters& adapters) {
  adapters.add<kOnCpu, whole_composite>(
      {"conj_physical_", "ldexp.Tensor", "ldexp.out", "ldexp_", "mode.values"},
      {.reason = "PyTorch's composite would call one of NVIDIA's kernels directly."});
  // The sparse constructors' checks call this one, and are not reached through an op.
  if (device_type() == at::kCUDA) {
    at::native::flatten_indices_stub.set_cuda_dispatch_ptr(flatten_indices);
  } else {
    at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(flatten_indices);
  }
}
const AdapterFile kStubCallerAdapters(add_stub_caller_adapters);

}  // namespace
}  // namespace dipu::backend
