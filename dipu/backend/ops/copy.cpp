#include <ATen/MemoryOverlap.h>
#include <ATen/ops/copy_native.h>

#include "dipu/backend/fallback/tensor_mirrors.h"
#include "dipu/backend/identity.h"
#include "dipu/backend/launch.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/ops/routes.h"
#include "dipu/core/runtime/transfer.h"

namespace dipu::backend {
namespace {

using at::Tensor;

bool is_same_bytes_in_same_order(const Tensor& to, const Tensor& from) {
  return to.dtype() == from.dtype() && !to.is_quantized() && to.sizes() == from.sizes() &&
         to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg() &&
         ((to.is_contiguous() && from.is_contiguous()) ||
          (to.strides() == from.strides() && to.is_non_overlapping_and_dense()));
}

// `stream` is the source's current one, or the destination's for a CPU source.
void copy_bytes(const Tensor& to, const Tensor& from, Stream& stream, bool non_blocking) {
  at::assert_no_partial_overlap(to, from);
  void* destination = to.mutable_data_ptr();
  const void* source = from.const_data_ptr();
  if (to.device() == from.device()) {
    if (destination == source) return;
    copy_queued(stream, DIPU_COPY_WITHIN_DEVICE, destination, source, to.nbytes());
  } else if (to.is_cpu() || from.is_cpu()) {
    const DipuCopyKind kind = to.is_cpu() ? DIPU_COPY_DEVICE_TO_HOST : DIPU_COPY_HOST_TO_DEVICE;
    // Only pinned blocks can be kept alive until the stream gets to them.
    const bool is_queued =
        non_blocking && record_use((to.is_cpu() ? to : from).storage().data_ptr(), stream);
    (is_queued ? copy_queued : copy_blocking)(stream, kind, destination, source, to.nbytes());
  } else {
    copy_between_devices(current_stream_at(to.device().index()), destination, stream, source,
                         to.nbytes());
  }
}

// ATen's own copy converts, broadcasts and follows strides, on all of its threads.
void copy_on_cpu(const Tensor& to, const Tensor& from, Stream& stream) {
  TensorMirrors mirrors(stream);
  Tensor destination = mirrors.lend(to, /*is_written=*/true);
  const Tensor source = mirrors.lend(from, /*is_written=*/false);
  mirrors.run([&] { at::native::copy_(destination, source, /*non_blocking=*/false); });
}

Tensor& copy(Tensor& self, const Tensor& source, bool non_blocking) {
  TORCH_CHECK(!self._is_zerotensor(),
              "ZeroTensors are immutable. Clone the tensor to write to it.");
  if (source._is_zerotensor()) return self.zero_();
  for (const Tensor* side : {&std::as_const(self), &source}) {
    TORCH_CHECK(side->is_cpu() || side->device().type() == device_type(),
                "dipu cannot copy between ", source.device(), " and ", self.device(),
                ". Copy to the CPU first.");
  }
  Stream& stream = current_stream_at((source.is_cpu() ? self : source).device().index());
  const auto describe = [&] {
    static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
    return describe_launch(LaunchKind::kCopy, op, stream, {self, source, non_blocking});
  };
  launch(describe, [&] {
    const Device& device = stream.device();
    const bool is_the_cpu = device.is_host_addressable() && !device.is_asynchronous();
    if (!is_the_cpu && self.numel() > 0 && is_same_bytes_in_same_order(self, source)) {
      copy_bytes(self, source, stream, non_blocking);
    } else {
      copy_on_cpu(self, source, stream);
    }
  });
  return self;
}

}  // namespace

void add_copy_routes(Routes& routes) {
  routes.on_device<copy>("copy_");
  routes.set_kinds("copy_", {c10::DispatchKey::Dense, c10::DispatchKey::Quantized});
}

}  // namespace dipu::backend
