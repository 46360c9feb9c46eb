#include "dipu/core/runtime/shared_memory.h"

#include <future>
#include <memory>
#include <thread>

#include "dipu/core/runtime/process.h"
#include "dipu/core/runtime/wait.h"

namespace dipu {

void* open_shared_memory(const Device& device, const DipuExportHandle& handle, size_t bytes) {
  const Vendor* vendor = &device.vendor();
  const DipuExportGroup* group = (*vendor)->memory_export;
  const int ordinal = device.ordinal();
  const auto close = [=](void* address) {
    DipuError ignored;
    if (!is_retired()) group->close(ordinal, address, bytes, &ignored);
  };
  using Mapping = std::unique_ptr<void, decltype(close)>;
  std::packaged_task<Mapping()> open([=] {
    void* address = nullptr;
    vendor->call("open a tensor from another process", group->open, ordinal, &handle, bytes,
                 &address);
    return Mapping(address, close);
  });
  std::future<Mapping> opened = open.get_future();
  std::thread(std::move(open)).detach();

  const WithoutWaitFailure unrelated_to_queued_work;
  wait_until([&](std::chrono::nanoseconds timeout) {
    return opened.wait_for(timeout) == std::future_status::ready;
  });
  return opened.get().release();
}

}  // namespace dipu
