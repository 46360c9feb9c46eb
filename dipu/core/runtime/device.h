#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "dipu/core/runtime/stream.h"
#include "dipu/core/runtime/vendor.h"

namespace dipu {

// One of a vendor's devices, and its streams. Thread-safe.
class Device {
 public:
  // As in PyTorch, streams are created on demand and handed out in rotation for each priority.
  static constexpr int kStreamsPerPriority = 32;
  static constexpr int kNormalPriority = 0;
  static constexpr int kUrgentPriority = -1;

  // `index` is the program's number for the device, and `ordinal` the vendor's. Asks the vendor
  // for the device's facts only; streams are created when they are first used.
  Device(const Vendor& vendor, int index, int ordinal);
  // For tests and tools. The process's own devices are never destroyed.
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] const Vendor& vendor() const { return *vendor_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int ordinal() const { return ordinal_; }

  // As first reported. `query_info` has the current `free_memory`.
  [[nodiscard]] const DipuDeviceInfo& info() const { return info_; }
  [[nodiscard]] DipuDeviceInfo query_info() const;

  [[nodiscard]] bool is_host_addressable() const {
    return (info_.flags & DIPU_DEVICE_HOST_ADDRESSABLE) != 0;
  }
  // Whether work can still be running after the call that started it has returned.
  [[nodiscard]] bool is_asynchronous() const { return is_asynchronous_; }

  Stream& default_stream() {
    Stream* stream = default_stream_.load(std::memory_order_acquire);
    return stream != nullptr ? *stream : create_default_stream();
  }
  // The next stream of the rotation. Priorities outside the two above are clamped.
  Stream& pool_stream(int priority);
  // A new stream that `only_captures`. The two functions that cover all streams leave it out.
  Stream& new_capture_stream();
  // The stream whose `handle()` is this, adopting one that the program created with the vendor.
  Stream& stream_from_handle(uintptr_t handle);
  // Throws std::invalid_argument if no stream has this id.
  Stream& stream(int64_t id);

  // Those that exist now, by id.
  [[nodiscard]] std::vector<const Stream*> streams();
  // Waits for every stream.
  void synchronize();

 private:
  struct Rotation {
    std::vector<Stream*> streams;
    size_t next = 0;
  };

  Stream& create_default_stream();
  Stream& create_stream(int priority, bool only_captures = false);  // With the lock held.

  const Vendor* vendor_;
  int index_;
  int ordinal_;
  DipuDeviceInfo info_;
  bool is_asynchronous_;
  std::atomic<Stream*> default_stream_ = nullptr;

  std::mutex mutex_;
  std::deque<Stream> streams_;  // By id.
  std::array<Rotation, 2> rotations_;
};

}  // namespace dipu
