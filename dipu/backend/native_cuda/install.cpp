#include "dipu/backend/native_cuda/install.h"

#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <utility>

#include "dipu/backend/native_cuda/bridge.h"
#include "dipu/core/support/text.h"

namespace dipu::backend::native_cuda {
namespace {

// Above PyTorch's own.
constexpr uint8_t kPriority = 1;

// The only stream that the core creates here is each device's default one, which PyTorch takes to
// be CUDA's null stream. It adopts the others by their handles.
DipuStatus give_null_stream(int32_t /*device*/, int32_t /*priority*/, DipuStream* stream,
                            DipuError* /*error*/) {
  *stream = nullptr;
  return DIPU_OK;
}

// What the core calls before it gives memory back. A graph is replayed on any stream, an external
// stream may be gone, and programs are used to cudaFree, so this waits for the whole device. That
// cannot be polled, and the core polls first because it may still hold the GIL.
DipuStatus finish_device(int32_t device, DipuStream /*stream*/, uint64_t timeout_ns,
                         DipuError* error) {
  if (timeout_ns == 0) return DIPU_NOT_READY;
  try {
    const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(device));
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    C10_CUDA_CHECK(cudaDeviceSynchronize());
    return DIPU_OK;
  } catch (const c10::Error& failure) {
    (void)std::snprintf(error->message, sizeof(error->message), "%s",
                        failure.what_without_backtrace());
    return DIPU_INVALID;
  }
}

decltype(DipuVendor::device_info) describe_card = nullptr;

// Libraries take a tensor's memory to be cudaMalloc's unless the user has asked for pages.
DipuStatus describe_with_segments(int32_t device, DipuDeviceInfo* info, DipuError* error) {
  const DipuStatus status = describe_card(device, info, error);
  info->flags |= DIPU_DEVICE_PREFERS_SEGMENTS;
  return status;
}

Vendor as_pytorch_uses_it(const Vendor& cuda) {
  static DipuStreamGroup streams = *cuda->streams;
  streams.stream_create = give_null_stream;
  streams.stream_finish = finish_device;
  DipuVendor table = *cuda.operator->();
  table.streams = &streams;
  describe_card = std::exchange(table.device_info, describe_with_segments);
  return Vendor(&table);
}

}  // namespace

std::string obstacle() {
  CUDAAllocator& current = *torch_cuda::get();
  if (current.initialized()) return "CUDA was initialised before torch_dipu was imported";
  if (current.name() == "native") return "";
  return concat("the program has chosen PyTorch's allocator '", current.name(), "'");
}

void install(const Vendor& cuda, bool (*is_exiting)()) {
  use_vendor(as_pytorch_uses_it(cuda));
  expect_frees_to_wait();
  auto* const bridge = new Bridge(*torch_cuda::get(), is_exiting);
  torch_cuda::allocator.store(bridge);
  c10::SetAllocator(c10::DeviceType::CUDA, bridge, kPriority);
}

}  // namespace dipu::backend::native_cuda
