#include "dipu/core/runtime/stream.h"

#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/native_graph.h"
#include "dipu/core/runtime/vendor.h"
#include "dipu/core/runtime/wait.h"

namespace dipu {
namespace {

bool finish(const Stream& stream, std::chrono::nanoseconds timeout) {
  if (stream.only_captures()) throw NotCapturable();
  const Device& device = stream.device();
  return device.vendor().call("finish a stream's work", device.vendor()->streams->stream_finish,
                              device.ordinal(), stream.native(), timeout.count());
}

}  // namespace

uintptr_t Stream::handle() const {
  if (device_->is_asynchronous()) return reinterpret_cast<uintptr_t>(native_);
  return id_ == 0 ? 0 : reinterpret_cast<uintptr_t>(this);
}

bool Stream::is_idle() const { return !device_->is_asynchronous() || finish(*this, {}); }

void Stream::synchronize() const {
  if (!device_->is_asynchronous()) return;
  wait_until([this](std::chrono::nanoseconds timeout) { return finish(*this, timeout); });
}

bool Stream::try_to_wait(const Event& event) const {
  if (!device_->is_asynchronous()) return true;
  if (only_captures_) throw NotCapturable();
  const Vendor& vendor = device_->vendor();
  return vendor.call_if_supported("make a stream wait for an event",
                                  vendor->streams->stream_wait_event, device_->ordinal(), native_,
                                  event.native());
}

void Stream::wait(const Event& event) const {
  if (!try_to_wait(event)) event.synchronize();
}

void Stream::wait(const Stream& other) const {
  if (!device_->is_asynchronous() || &other == this) return;
  Event reached(other.device());
  reached.record(other);
  wait(reached);
}

}  // namespace dipu
