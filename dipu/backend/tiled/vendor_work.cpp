#include "dipu/backend/tiled/vendor_work.h"

#include "dipu/backend/dispatch/kernel_step.h"
#include "dipu/backend/kernels/call.h"

namespace dipu::backend {

bool convert_by_vendor(const at::Tensor& source, const at::Tensor& destination) {
  if (vendor()->formats == nullptr) return false;
  const MemoryAccess access;
  KernelCall call(nullptr, current_stream_at(destination.device().index()), 1, 1);
  call.result(0) = call.describe(destination, true);
  call.argument(0) = call.describe(source, false);
  return call.run(vendor()->formats->convert, copy_op());
}

bool run_kernel_on_tiled(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const KernelRoute* route = tiled_route_of(op);
  return route != nullptr && route->try_run(stack);
}

}  // namespace dipu::backend
