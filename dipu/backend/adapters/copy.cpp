#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/_neg_view.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/view_as_real.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/copy_runs.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/fallback/tensor_mirrors.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/launch/composition.h"
#include "dipu/backend/launch/launch.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/memory/registered_memory.h"
#include "dipu/core/runtime/peer_paths.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/core/runtime/wait_purpose.h"

namespace dipu::backend {
namespace {

using at::Tensor;

// ATen's own copy converts, broadcasts and follows strides, on all of its threads.
void copy_on_cpu(const Tensor& to, const Tensor& from, Stream& stream) {
  if (to.numel() > 0) give_up_recipe_for(copy_op());
  TensorMirrors mirrors(stream);
  if (mirrors.is_staged() && !to.is_same(from)) mirrors.plan_to_overwrite(to);
  Tensor destination = mirrors.lend(to, /*is_written=*/true);
  const Tensor source = mirrors.lend(from, /*is_written=*/false);
  mirrors.run([&] { at::native::copy_(destination, source, /*non_blocking=*/false); });
}

void copy_within_device(const Tensor& to, const Tensor& from, Stream& stream) {
  const std::optional<CopyRuns> runs = CopyRuns::between(to, from);
  if (!runs) return copy_on_cpu(to, from, stream);
  runs->for_each([&](void* destination, const void* source, size_t bytes) {
    copy_queued(stream, DIPU_COPY_WITHIN_DEVICE, destination, source, bytes);
  });
}

// Pinned blocks are kept alive until the stream gets to them. As on CUDA, that is the program's job
// for memory that it has registered.
Registration hold_for(Stream& stream, const Tensor& on_cpu) {
  if (record_use(on_cpu.storage().data_ptr(), stream)) return Registration::kPinned;
  const size_t span =
      at::detail::computeStorageNbytes(on_cpu.sizes(), on_cpu.strides(), on_cpu.itemsize());
  return registration_of(on_cpu.const_data_ptr(), span);
}

void copy_with_cpu(const Tensor& to, const Tensor& from, Stream& stream, bool non_blocking) {
  give_up_recipe_for(copy_op());
  const Registration pinning =
      non_blocking ? hold_for(stream, to.is_cpu() ? to : from) : Registration::kNone;
  const bool is_pinned = pinning == Registration::kPinned;
  // CUDA promises no wait before it reads pageable memory, but one before it writes it.
  const bool waits_on_cuda = !non_blocking || (to.is_cpu() && pinning == Registration::kNone);
  const WaitPurpose purpose(vendor(),
                            waits_on_cuda ? DIPU_WAIT_FOR_PROGRAM : DIPU_WAIT_FOR_STAGING);

  const std::optional<CopyRuns> runs = CopyRuns::between(to, from);
  if (!runs) {
    if (from.is_cpu()) stream.synchronize();  // A queued copy may still be filling the source.
    return copy_on_cpu(to, from, stream);
  }
  const DipuCopyKind kind = to.is_cpu() ? DIPU_COPY_DEVICE_TO_HOST : DIPU_COPY_HOST_TO_DEVICE;
  runs->for_each([&](void* destination, const void* source, size_t bytes) {
    (is_pinned ? copy_queued : copy_blocking)(stream, kind, destination, source, bytes);
  });
}

void copy_across_devices(const Tensor& to, const Tensor& from, Stream& source_stream) {
  Stream& destination_stream = current_stream_at(to.device().index());
  if (const std::optional<CopyRuns> runs = CopyRuns::between(to, from)) {
    return runs->for_each([&](void* destination, const void* source, size_t bytes) {
      peer_paths().copy(destination_stream, destination, source_stream, source, bytes);
    });
  }
  // On CUDA the copy is one piece of work that both streams wait for, and that waits for both.
  const auto join_streams = [&] {
    source_stream.wait(destination_stream);
    destination_stream.wait(source_stream);
  };
  join_streams();
  copy_on_cpu(to, from, source_stream);
  join_streams();
}

// `stream` is the source's current one, or the destination's for a CPU source.
void run_copy(const Tensor& to, const Tensor& from, Stream& stream, bool non_blocking) {
  const Device& device = stream.device();
  const bool is_the_cpu = device.is_host_addressable() && !device.is_asynchronous();
  if (to.is_cpu() || from.is_cpu()) {
    is_the_cpu ? copy_on_cpu(to, from, stream) : copy_with_cpu(to, from, stream, non_blocking);
  } else if (to.device() == from.device()) {
    // ATen's copy costs more to start, and uses threads only above this.
    const bool suits_aten = is_the_cpu && to.numel() > at::internal::GRAIN_SIZE;
    suits_aten ? copy_on_cpu(to, from, stream) : copy_within_device(to, from, stream);
  } else if (is_the_cpu && peer_paths().are_peers(device, device_at(to.device().index()))) {
    copy_on_cpu(to, from, stream);
  } else {
    copy_across_devices(to, from, stream);
  }
}

Tensor parts_as_stored(const Tensor& complex) {
  return at::view_as_real(complex.is_conj() ? complex.conj() : complex);
}

// A vendor's kernels see neither complex dtypes nor lazy signs, but they can copy the real parts.
bool try_copy_as_real(const Tensor& to, const Tensor& from) {
  static const bool has_copy_kernel = has_kernel_for("aten::copy_") || has_kernel_for("dipu::copy");
  const bool is_plain_and_real = !to.is_complex() && !from.is_neg();
  if (is_plain_and_real || to.is_neg() || to.device() != from.device() || from.is_quantized() ||
      !at::is_expandable_to(from.sizes(), to.sizes()) || !has_copy_kernel ||
      device_at(to.device().index()).is_host_addressable() || CopyRuns::between(to, from)) {
    return false;
  }
  if (from.is_neg()) {
    if (to.dtype() != from.dtype()) return false;
    to.copy_(at::_neg_view(from)).neg_();
    return true;
  }
  const Tensor parts = parts_as_stored(to);
  if (from.is_complex()) {
    parts.copy_(parts_as_stored(from));
    if (to.is_conj() != from.is_conj()) parts.select(-1, 1).neg_();
  } else {
    parts.select(-1, 0).copy_(from);
    parts.select(-1, 1).zero_();
  }
  return true;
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
  if (try_copy_as_real(self, source)) return self;
  if (is_any_capturing() && recorder().try_record_copy(self, source, non_blocking)) return self;
  Stream& stream = current_stream_at((source.is_cpu() ? self : source).device().index());
  const auto describe = [&] {
    return describe_launch(LaunchKind::kCopy, copy_op(), stream, {self, source, non_blocking});
  };
  launch<LaunchKind::kCopy>(describe, [&] { run_copy(self, source, stream, non_blocking); });
  return self;
}

void add_copy_adapters(Adapters& adapters) {
  adapters.add<kOnDevice, copy>(
      {"copy_"},
      {.reason = "The vendor copies the bytes. The CPU converts what is not a plain copy.",
       .kinds = {c10::DispatchKey::Dense, c10::DispatchKey::Quantized}});
}
const AdapterFile kCopyAdapters(add_copy_adapters);

}  // namespace
}  // namespace dipu::backend
