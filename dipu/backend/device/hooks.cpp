#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/generator.h"
#include "dipu/backend/device/guard.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

const c10::impl::DeviceGuardImplInterface& guard() {
  return *c10::impl::getDeviceGuardImpl(device_type());
}

template <typename Interface>
struct Hooks : Interface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return deviceCount() > 0; }
  void init() const override {}

  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return guard().deviceCount(); }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override {
    return guard().getDevice().index();
  }
  void setCurrentDevice(c10::DeviceIndex index) const override {
    guard().setDevice({device_type(), index});
  }
  [[nodiscard]] c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return guard().exchangeDevice({device_type(), index}).index();
  }
  [[nodiscard]] c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return is_device_in_use(index);
  }

  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return pinned_memory();
  }

  c10::Device getDeviceFromPtr(void* address) const override {
    for (int index = 0; index < device_count(); ++index) {
      if (is_device_in_use(index) && device_cache(device(index)).holds(address)) {
        return label_of(device(index));
      }
    }
    TORCH_CHECK(false, "The address ", address, " is not in any device's memory.");
  }

  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  [[nodiscard]] at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }
};

// cuDNN, cuSOLVER and the rest of NVIDIA's libraries stay absent, as the interface has them.
struct CudaHooks final : Hooks<at::CUDAHooksInterface> {
  [[nodiscard]] bool hasCUDA() const override { return isAvailable(); }
  [[nodiscard]] int getNumGPUs() const override { return deviceCount(); }
  [[nodiscard]] c10::DeviceIndex current_device() const override { return getCurrentDevice(); }
  [[nodiscard]] c10::Allocator* getCUDADeviceAllocator() const override { return device_memory(); }
  void deviceSynchronize(c10::DeviceIndex index) const override {
    guard().synchronizeDevice(index);
  }

  // Programs clear and limit cuFFT's plans to save memory. There are none.
  [[nodiscard]] int64_t cuFFTGetPlanCacheSize(c10::DeviceIndex /*index*/) const override {
    return 0;
  }
  [[nodiscard]] int64_t cuFFTGetPlanCacheMaxSize(c10::DeviceIndex /*index*/) const override {
    return 0;
  }
  void cuFFTSetPlanCacheMaxSize(c10::DeviceIndex /*index*/, int64_t /*size*/) const override {}
  void cuFFTClearPlanCache(c10::DeviceIndex /*index*/) const override {}

  [[nodiscard]] std::string showConfig() const override {
    return concat("  - The CUDA device is served by dipu's vendor ", vendor()->name, '\n');
  }
};

struct PrivateUse1Hooks final : Hooks<at::PrivateUse1HooksInterface> {
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(*storage.unsafeGetStorageImpl(), bytes);
  }
};

// ATen creates its CUDA hooks at first use and keeps them, and `import torch` may already have
// used them. The object has no data, so it can be rebuilt where it is.
void replace_cuda_hooks() {
  static_assert(sizeof(CudaHooks) == sizeof(void*));
  const at::CUDAHooksInterface& existing = at::detail::getCUDAHooks();
  new (const_cast<at::CUDAHooksInterface*>(&existing)) CudaHooks;
  TORCH_CHECK(at::detail::getCUDAHooks().getPinnedMemoryAllocator() == pinned_memory(),
              "dipu could not install its CUDA hooks in this build of PyTorch.");
}

}  // namespace

void install_hooks(c10::DeviceType type) {
  if (type == c10::DeviceType::CUDA) {
    replace_cuda_hooks();
  } else {
    at::RegisterPrivateUse1HooksInterface(new PrivateUse1Hooks);
  }
}

}  // namespace dipu::backend
