#include "dipu/core/runtime/event.h"

#include <utility>

#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/native_graph.h"
#include "dipu/core/runtime/process.h"
#include "dipu/core/runtime/vendor.h"
#include "dipu/core/runtime/wait.h"

namespace dipu {

Event::Event(Device& device, bool is_timed) : device_(&device) {
  if (!device.is_asynchronous()) return;
  const Vendor& vendor = device.vendor();
  vendor.call("create an event", vendor->streams->event_create, device.ordinal(),
              is_timed ? DIPU_EVENT_TIMING : 0, &native_);
}

Event::~Event() {
  if (native_ == nullptr || is_retired()) return;
  DipuError ignored;
  device_->vendor()->streams->event_destroy(device_->ordinal(), native_, &ignored);
}

Event::Event(Event&& other) noexcept
    : device_(other.device_),
      native_(std::exchange(other.native_, nullptr)),
      recorded_at_(other.recorded_at_) {}

Event& Event::operator=(Event&& other) noexcept {
  std::swap(device_, other.device_);
  std::swap(native_, other.native_);
  recorded_at_ = other.recorded_at_;
  return *this;
}

void Event::record(const Stream& stream) {
  if (stream.only_captures()) throw NotCapturable();
  if (native_ == nullptr) {
    recorded_at_ = std::chrono::steady_clock::now();
    return;
  }
  const Vendor& vendor = device_->vendor();
  vendor.call("record an event", vendor->streams->event_record, device_->ordinal(), native_,
              stream.native());
}

bool Event::has_passed(std::chrono::nanoseconds timeout) const {
  if (native_ == nullptr) return true;
  const Vendor& vendor = device_->vendor();
  return vendor.call("finish the work before an event", vendor->streams->event_finish,
                     device_->ordinal(), native_, timeout.count());
}

void Event::synchronize() const {
  wait_until([this](std::chrono::nanoseconds timeout) { return has_passed(timeout); });
}

double Event::milliseconds_until(const Event& end) const {
  if (native_ == nullptr) {
    return std::chrono::duration<double, std::milli>(end.recorded_at_ - recorded_at_).count();
  }
  const Vendor& vendor = device_->vendor();
  double milliseconds = 0;
  vendor.call("time two events", vendor->streams->event_elapsed, device_->ordinal(), native_,
              end.native_, &milliseconds);
  return milliseconds;
}

}  // namespace dipu
