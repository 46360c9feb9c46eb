#include "dipu/core/runtime/process.h"

#include <pthread.h>

#include <array>
#include <cstdlib>
#include <mutex>

#include "dipu/core/runtime/visible_devices.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

std::atomic<bool> is_driver_started = false;
std::atomic<bool> is_forked_child = false;
std::atomic<const VisibleDevices*> fixed_selection = nullptr;
std::array<std::atomic<Device*>, kMaxDevices> devices{};

thread_local int thread_device = 0;
thread_local std::array<Stream*, kMaxDevices> thread_streams{};

VisibleDevices read_selection() {
  const int vendor_count = vendor_device_count();
  is_driver_started = true;
  const bool is_applied = (vendor()->flags & DIPU_VENDOR_HIDES_DEVICES) != 0;
  return select_visible_devices(is_applied ? nullptr : std::getenv("CUDA_VISIBLE_DEVICES"),
                                vendor_count);
}

const std::vector<int>& visible_ordinals() {
  static const VisibleDevices* const selection = [] {
    const auto* visible = new VisibleDevices(read_selection());
    if (!visible->complaint.empty()) notice(visible->complaint);
    fixed_selection = visible;
    return visible;
  }();
  return selection->ordinals;
}

void retire_in_child() {
  is_forked_child = true;
  detail::is_retired = true;
}

void check_usable(int index) {
  if (is_forked_child) {
    throw DeviceError(DIPU_INVALID,
                      "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
                      "multiprocessing, you must use the 'spawn' start method");
  }
  if (is_retired()) throw DeviceError(DIPU_INVALID, "CUDA error: the process is exiting");
  const int count = device_count();
  if (index < 0 || index >= count) {
    throw DeviceError(DIPU_INVALID,
                      concat("CUDA error: invalid device ordinal. Device ", index,
                             " was asked for, and ", vendor()->name, " offers ", count,
                             ". Check CUDA_VISIBLE_DEVICES, and DIPU_DEVICE_COUNT where the vendor "
                             "takes it."));
  }
}

Device& open_device(int index) {
  check_usable(index);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (devices[index] == nullptr) {
    [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, retire_in_child);
    devices[index] = new Device(vendor(), index, visible_ordinals()[index]);
  }
  return *devices[index];
}

}  // namespace

int device_count() { return static_cast<int>(visible_ordinals().size()); }

int peek_device_count() {
  return fixed_selection != nullptr ? device_count() : static_cast<int>(peek_ordinals().size());
}

std::vector<int> peek_ordinals() {
  return fixed_selection != nullptr ? visible_ordinals() : read_selection().ordinals;
}

bool is_device_in_use(int index) {
  return index >= 0 && index < kMaxDevices && devices[index] != nullptr;
}

Device& device(int index) {
  return is_device_in_use(index) && !is_retired() ? *devices[index] : open_device(index);
}

int current_device_index() noexcept { return thread_device; }

void set_current_device_index(int index) noexcept { thread_device = index; }

Stream& current_stream(Device& device) {
  Stream* stream = thread_streams[device.index()];
  return stream != nullptr ? *stream : device.default_stream();
}

Stream* known_current_stream() {
  const int index = thread_device;
  if (!is_device_in_use(index) || is_retired()) return nullptr;
  return &current_stream(*devices[index]);
}

void set_current_stream(Stream& stream) noexcept {
  thread_streams[stream.device().index()] = &stream;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a driver that has started has a vendor.
void shut_down() noexcept {
  if (!is_driver_started || is_retired()) return;
  for (Device* used : devices) {
    try {
      if (used != nullptr) used->synchronize();
    } catch (const std::exception& error) {
      notice(error.what());
    }
  }
  detail::is_retired = true;
  if (vendor()->finalize != nullptr) vendor()->finalize();
}

}  // namespace dipu
