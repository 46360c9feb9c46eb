#pragma once

#include <chrono>

#include "dipu/vendor.h"

namespace dipu {

class Device;
class Stream;

// A point in a stream that the CPU or another stream can wait for. One that was never recorded
// has passed. `record` must not race with other calls on the same event.
class Event {
 public:
  explicit Event(Device& device, bool is_timed = false);
  ~Event();
  Event(Event&& other) noexcept;
  Event& operator=(Event&& other) noexcept;

  [[nodiscard]] Device& device() const { return *device_; }
  // Null where the vendor has no streams.
  [[nodiscard]] DipuEvent native() const { return native_; }

  // Marks the present end of `stream`, which belongs to this event's device.
  void record(const Stream& stream);

  // Blocks for at most `timeout`. Anything but a poll belongs inside `wait_until`.
  [[nodiscard]] bool has_passed(std::chrono::nanoseconds timeout = {}) const;
  void synchronize() const;

  // Both events are timed and have passed.
  [[nodiscard]] double milliseconds_until(const Event& end) const;

 private:
  Device* device_;
  DipuEvent native_ = nullptr;
  std::chrono::steady_clock::time_point recorded_at_;  // Where the vendor has no streams.
};

}  // namespace dipu
