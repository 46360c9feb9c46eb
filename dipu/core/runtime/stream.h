#pragma once

#include <cstdint>

#include "dipu/vendor.h"

namespace dipu {

class Device;
class Event;

// An ordered queue of work on one device. Owned by the device, never destroyed, and thread-safe.
// Where the vendor has no streams it is always idle.
class Stream {
 public:
  Stream(Device& device, int64_t id, int priority, DipuStream native, bool only_captures = false)
      : device_(&device),
        id_(id),
        priority_(priority),
        only_captures_(only_captures),
        native_(native) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  [[nodiscard]] Device& device() const { return *device_; }
  // Unique within the device. The default stream has 0.
  [[nodiscard]] int64_t id() const { return id_; }
  [[nodiscard]] int priority() const { return priority_; }
  // Null where the vendor has no streams.
  [[nodiscard]] DipuStream native() const { return native_; }
  // What programs see as the raw stream: the vendor's handle, or else a token that is 0 for the
  // default stream, as in CUDA.
  [[nodiscard]] uintptr_t handle() const;
  // Whether its work goes into the vendor's graphs, and never runs here. Programs never see one.
  [[nodiscard]] bool only_captures() const { return only_captures_; }

  [[nodiscard]] bool is_idle() const;
  void synchronize() const;

  // Holds this stream's later work until the event's latest record has passed. Where the vendor
  // cannot do that, the CPU waits instead, so the caller holds no core lock.
  void wait(const Event& event) const;
  // The same, but where the CPU would have to wait it does nothing and returns false.
  [[nodiscard]] bool try_to_wait(const Event& event) const;
  // Holds this stream's later work until `other` has done what it holds now.
  void wait(const Stream& other) const;

 private:
  Device* device_;
  int64_t id_;
  int priority_;
  bool only_captures_;
  DipuStream native_;
};

}  // namespace dipu
