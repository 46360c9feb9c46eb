#include "dipu/backend/base/identity.h"

#include <c10/util/Exception.h>

#include "dipu/core/settings/settings.h"
#include "dipu/core/support/error.h"

namespace dipu::backend {
namespace {

constexpr int32_t kCudaErrorInvalidDevice = 101;

}  // namespace

Mode mode() {
  const Settings& chosen = settings();
  if (!chosen.is_on("DIPU_MOCK_CUDA") || chosen.is_on("DITORCH_DISABLE_MOCK")) {
    return Mode::kSeparate;
  }
  const bool shows_cuda =
      chosen.is_on("DIPU_PYTHON_DEVICE_AS_CUDA") && chosen.is_on("DITORCH_SHOW_DEVICE_AS_CUDA");
  return shows_cuda ? Mode::kCuda : Mode::kRedirected;
}

Device& device_at(int index) {
  try {
    return device(index == -1 ? current_device_index() : index);
  } catch (const DeviceError& error) {
    if (is_retired() || (index >= -1 && index < device_count())) throw;
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, kCudaErrorInvalidDevice,
                                error.what());
  }
}

Stream& from_torch(const c10::Stream& stream) {
  TORCH_CHECK(stream.device_type() == device_type() || stream.device().is_cuda(), "Expected a ",
              device_type(), " stream, but got one on ", stream.device());
  return device_at(stream.device_index()).stream(stream.id());
}

}  // namespace dipu::backend
