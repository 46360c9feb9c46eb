#include "dipu/backend/tiled/conversion.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/kernels/call.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/core/runtime/memory_access.h"
#include "dipu/core/tiling/packing.h"

namespace dipu::backend {
namespace {

// With one of these, a tensor's memory does not simply hold its values.
constexpr c10::DispatchKeySet kIndirectKeys({DispatchKey::Conjugate, DispatchKey::Negative,
                                             DispatchKey::ZeroTensor, DispatchKey::Batched,
                                             DispatchKey::FuncTorchBatched});

bool is_plainly_contiguous(const Tensor& tensor) {
  return tensor.key_set().has(DispatchKey::Dense) && !tensor.key_set().has_any(kIndirectKeys) &&
         tensor.is_contiguous();
}

void pack_on_cpu(const Tensor& tiled, const Tensor& plain) {
  const Tiling& tiling = *tiling_of(tiled);
  const Tensor tiles = at::empty(tiling.sizes, at::dtype(tiling.dtype));
  pack(tiling, tiles.mutable_data_ptr(), plain.cpu().const_data_ptr());
  tiles_of(tiled.storage()).copy_(tiles);
}

void unpack_on_cpu(const Tensor& plain, const Tensor& tiled) {
  const Tensor values = at::empty(plain.sizes(), at::dtype(plain.dtype()));
  unpack(*tiling_of(tiled), values.mutable_data_ptr(),
         tiles_of(tiled.storage()).cpu().const_data_ptr());
  plain.copy_(values);
}

// False if the vendor leaves the conversion to the CPU.
bool convert_by_vendor(const at::Tensor& source, const at::Tensor& destination) {
  if (vendor()->formats == nullptr) return false;
  const MemoryAccess access;
  KernelCall call(nullptr, current_stream_at(destination.device().index()), 1, 1);
  call.result(0) = call.describe(destination, true);
  call.argument(0) = call.describe(source, false);
  return call.run(vendor()->formats->convert, copy_op());
}

// One of the two is tiled.
void convert(const Tensor& to, const Tensor& from) {
  const bool is_packing = tiling_of(to) != nullptr;
  const auto on_cpu = [&] { (is_packing ? pack_on_cpu : unpack_on_cpu)(to, from); };
  // The flat tensor over a tiled storage cannot be described to a vendor or a launch hook.
  if (!has_logical_shape(is_packing ? to : from)) return on_cpu();

  const c10::OperatorHandle& op = copy_op();
  Stream& stream = current_stream_at(to.device().index());
  const auto arguments = [&] { return torch::jit::Stack{to, from, /*non_blocking=*/false}; };
  if (launch_kernel(op, stream, arguments, [&] { return convert_by_vendor(from, to); })) return;
  launch([&] { return describe_launch(LaunchKind::kFallback, op, stream, arguments()); }, on_cpu);
}

}  // namespace

bool is_conversion(const Tensor& to, const Tensor& from) {
  if (!is_plainly_contiguous(to) || !is_plainly_contiguous(from) || to.dtype() != from.dtype() ||
      to.sym_sizes() != from.sym_sizes()) {
    return false;
  }
  const Tiling* written = tiling_of(to);
  const Tiling* read = tiling_of(from);
  if (written == nullptr || read == nullptr) return to.device() == from.device();
  return written->format == read->format && written->dtype == read->dtype &&
         written->logical_sizes == read->logical_sizes;
}

void run_conversion(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0 || to.is_alias_of(from)) return;
  if (is_any_capturing() && recorder().try_record_copy(to, from, non_blocking)) return;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const MemoryAccess access;  // `tiles_of` keeps an address.
  if (tiling_of(to) != nullptr && tiling_of(from) != nullptr) {
    tiles_of(to.storage()).copy_(tiles_of(from.storage()), non_blocking);
  } else {
    convert(to, from);
  }
}

Tensor cast_tiling(const Tensor& tensor, DipuFormat format) {
  TORCH_CHECK(tensor.device().type() == device_type(), "Only a tensor on a ", device_type(),
              " device has a native format, but this one is on ", tensor.device(),
              ". Move it to the device first.");
  TORCH_CHECK(tensor.key_set().has(DispatchKey::Dense),
              "A sparse, nested or quantized tensor cannot be cast to a native format. Make it "
              "dense first.");
  const Tensor result =
      format == DIPU_FORMAT_STRIDED
          ? at::empty(tensor.sizes(), tensor.options())
          : empty_tiled(format, tensor.sizes(), tensor.scalar_type(), tensor.device());
  return result.copy_(tensor);
}

}  // namespace dipu::backend
