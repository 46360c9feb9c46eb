#include "dipu/backend/native_cuda/install.h"

#include <c10/cuda/CUDAGuard.h>

#include <cstdio>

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

// The core asks about a pool's stream before it gives memory back, and that is not enough here. A
// graph is replayed on any stream, an external stream may be gone, and programs are used to
// cudaFree, which waits for the whole device. Like PyTorch, this waits under the allocator's lock,
// so that no capture can begin meanwhile.
DipuStatus finish_device(int32_t device, DipuStream /*stream*/, uint64_t /*timeout_ns*/,
                         DipuError* error) {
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

Vendor with_pytorchs_streams(const Vendor& cuda) {
  static DipuStreamGroup streams = *cuda->streams;
  streams.stream_create = give_null_stream;
  streams.stream_finish = finish_device;
  DipuVendor table = *cuda.operator->();
  table.streams = &streams;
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
  use_vendor(with_pytorchs_streams(cuda));
  auto* const bridge = new Bridge(*torch_cuda::get(), is_exiting);
  torch_cuda::allocator.store(bridge);
  c10::SetAllocator(c10::DeviceType::CUDA, bridge, kPriority);
}

}  // namespace dipu::backend::native_cuda
