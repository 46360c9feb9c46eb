#include "dipu/core/runtime/device.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <stdexcept>

#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu {

Device::Device(const Vendor& vendor, int index, int ordinal)
    : vendor_(&vendor),
      index_(index),
      ordinal_(ordinal),
      info_(query_info()),
      is_asynchronous_(vendor->streams != nullptr) {
  if (info_.total_memory == 0 || !std::has_single_bit(info_.alignment)) {
    throw DeviceError(DIPU_INVALID, concat("The device_info of ", vendor->name,
                                           " must give a total_memory above 0 and an alignment "
                                           "that is a power of two."));
  }
}

Device::~Device() {
  if (!is_asynchronous_ || streams_.empty()) return;
  DipuError ignored;
  const auto destroy = [&](const Stream* stream) {
    (*vendor_)->streams->stream_destroy(ordinal_, stream->native(), &ignored);
  };
  destroy(&streams_.front());
  for (const Rotation& rotation : rotations_) std::ranges::for_each(rotation.streams, destroy);
  for (const Stream& stream : streams_) {
    if (stream.only_captures()) destroy(&stream);
  }
}

DipuDeviceInfo Device::query_info() const {
  DipuDeviceInfo info{};
  info.struct_size = sizeof(info);
  (void)std::snprintf(info.name, sizeof(info.name), "%s", vendor()->name);
  info.free_memory = DIPU_UNKNOWN_BYTES;
  info.compute_units = 1;
  info.alignment = 64;
  vendor().call("describe a device", vendor()->device_info, ordinal_, &info);
  info.name[sizeof(info.name) - 1] = '\0';
  return info;
}

Stream& Device::create_stream(int priority, bool only_captures) {
  DipuStream native = nullptr;
  if (is_asynchronous_) {
    vendor().call("create a stream", vendor()->streams->stream_create, ordinal_, priority, &native);
  }
  return streams_.emplace_back(*this, std::ssize(streams_), priority, native, only_captures);
}

Stream& Device::create_default_stream() {
  const std::scoped_lock lock(mutex_);
  if (streams_.empty()) default_stream_.store(&create_stream(kNormalPriority));
  return streams_.front();
}

Stream& Device::pool_stream(int priority) {
  default_stream();
  priority = std::clamp(priority, kUrgentPriority, kNormalPriority);
  const std::scoped_lock lock(mutex_);
  Rotation& rotation = rotations_[-priority];
  if (rotation.next == rotation.streams.size()) {
    rotation.streams.push_back(&create_stream(priority));
  }
  Stream& stream = *rotation.streams[rotation.next];
  rotation.next = (rotation.next + 1) % kStreamsPerPriority;
  return stream;
}

Stream& Device::new_capture_stream() {
  default_stream();
  const std::scoped_lock lock(mutex_);
  return create_stream(kNormalPriority, /*only_captures=*/true);
}

Stream& Device::stream_from_handle(uintptr_t handle) {
  Stream& first = default_stream();
  if (handle == 0) return first;
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(streams_, handle, &Stream::handle);
  if (known != streams_.end()) return *known;
  if (!is_asynchronous_) {
    throw std::invalid_argument(concat(handle, " is not a stream of device ", index_, ", and ",
                                       vendor()->name, " has no streams of its own to adopt."));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): programs hold handles as integers.
  auto* const native = reinterpret_cast<DipuStream>(handle);
  return streams_.emplace_back(*this, std::ssize(streams_), kNormalPriority, native);
}

Stream& Device::stream(int64_t id) {
  if (id == 0) return default_stream();
  const std::scoped_lock lock(mutex_);
  if (id < 0 || id >= std::ssize(streams_)) {
    throw std::invalid_argument(concat("Device ", index_, " has no stream with id ", id, '.'));
  }
  return streams_[id];
}

std::vector<const Stream*> Device::streams() {
  const std::scoped_lock lock(mutex_);
  std::vector<const Stream*> all;
  all.reserve(streams_.size());
  for (const Stream& stream : streams_) {
    if (!stream.only_captures()) all.push_back(&stream);
  }
  return all;
}

void Device::synchronize() {
  if (!is_asynchronous_) return;
  for (const Stream* stream : streams()) stream->synchronize();
}

}  // namespace dipu
