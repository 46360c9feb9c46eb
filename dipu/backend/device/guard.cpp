#include "dipu/backend/device/guard.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/autograd/graph_task.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/base/torch_release.h"
#include "dipu/backend/device/autograd_threads.h"
#include "dipu/backend/device/sync_debug.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/runtime/event.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

std::atomic<uint64_t> autograd_devices = 0;
void (*wait_for_unqueued_work)(const Device&) = [](const Device& /*device*/) {};

c10::Stream labelled(const Stream& stream, c10::DeviceType type) {
  const c10::Device device(type, static_cast<c10::DeviceIndex>(stream.device().index()));
  return c10::Stream(c10::Stream::UNSAFE, device, stream.id());
}

const Event& as_event(void* event) { return *static_cast<const Event*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  explicit Guard(c10::DeviceType type) : type_(type) {}

  [[nodiscard]] c10::DeviceType type() const override { return type_; }

  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return static_cast<c10::DeviceIndex>(device_count());
    } catch (const std::exception& error) {
      notice(error.what());
      return 0;
    }
  }

  [[nodiscard]] c10::Device getDevice() const override {
    return {type_, static_cast<c10::DeviceIndex>(current_device_index())};
  }

  // Selecting a device does not open it.
  void setDevice(c10::Device device) const override {
    if (device.index() < 0 || device.index() >= device_count()) device_at(device.index());
    uncheckedSetDevice(device);
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) set_current_device_index(device.index());
  }

  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    if (device != previous) setDevice(device);
    return previous;
  }

  [[nodiscard]] c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override {
    return {};  // Every dtype, as the fallback has them all.
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return labelled(current_stream_at(device.index()), type_);
  }

  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return labelled(device_at(device.index()).default_stream(), type_);
  }

  [[nodiscard]] c10::Stream getNewStream(c10::Device device, int priority) const override {
    return labelled(pool_stream(device_at(device.index()), priority), type_);
  }

  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device,
                                                    bool is_urgent) const override {
    return getNewStream(device, is_urgent ? Device::kUrgentPriority : Device::kNormalPriority);
  }

  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    if (torch::autograd::get_current_graph_task_id() != -1) {
      autograd_devices.fetch_or(uint64_t{1} << stream.device_index(), std::memory_order_relaxed);
      listen_for_ctrl_c_in_backward();
    }
    const c10::Stream previous = getStream(stream.device());
    set_current_stream(from_torch(stream));
    return previous;
  }

  [[nodiscard]] void* getStreamNativeHandle(const c10::Stream stream) const override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is only ever shown or passed back.
    return reinterpret_cast<void*>(from_torch(stream).handle());
  }

  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    recorder().refuse(from_torch(stream), "Querying a stream");
    return from_torch(stream).is_idle();
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    recorder().refuse(from_torch(stream), "Synchronizing a stream");
    report_synchronization("Stream.synchronize");
    from_torch(stream).synchronize();
  }

#if DIPU_TORCH_AT_LEAST(2, 12)
  [[nodiscard]] bool isStreamCapturing(const c10::Stream& stream) const override {
    return is_capturing(from_torch(stream));
  }
#endif

  void synchronizeDevice(const c10::DeviceIndex index) const override {
    Device& device = device_at(index);
    recorder().refuse(device, "Synchronizing the device");
    wait_for_unqueued_work(device);
    device.synchronize();
  }

  void record(void** event, const c10::Stream& stream, const c10::DeviceIndex index,
              const c10::EventFlag flag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device ", int{index},
                " does not match the recording stream's device ", int{stream.device_index()}, ".");
    const Stream& queue = from_torch(stream);
    if (*event == nullptr) {
      *event = retry_after_release(queue.device(), [&] {
        return new Event(queue.device(), flag == c10::EventFlag::BACKEND_DEFAULT);
      });
    }
    if (!recorder().try_record_event(as_event(*event), queue))
      static_cast<Event*>(*event)->record(queue);
  }

  void destroyEvent(void* event, const c10::DeviceIndex /*index*/) const noexcept override {
    recorder().forget(static_cast<Event*>(event));
    delete static_cast<Event*>(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (event == nullptr || recorder().try_record_wait(as_event(event), from_torch(stream))) return;
    from_torch(stream).wait(as_event(event));
  }

  bool queryEvent(void* event) const override {
    if (event == nullptr) return true;
    recorder().require_waitable(as_event(event));
    return as_event(event).has_passed();
  }

  void synchronizeEvent(void* event) const override {
    if (event == nullptr) return;
    recorder().require_waitable(as_event(event));
    as_event(event).synchronize();
  }

  double elapsedTime(void* start, void* end, const c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(&as_event(start).device() == &as_event(end).device(),
                "Both events must be recorded on one device to measure the time between them.");
    recorder().require_timed(as_event(start));
    recorder().require_timed(as_event(end));
    return as_event(start).milliseconds_until(as_event(end));
  }

  void recordDataPtrOnStream(const c10::DataPtr& memory, const c10::Stream& stream) const override {
    record_use(memory, from_torch(stream));
  }

 private:
  c10::DeviceType type_;
};

}  // namespace

void install_guard(c10::DeviceType type) {
  c10::impl::device_guard_impl_registry[static_cast<size_t>(type)].store(new Guard(type));
}

void set_unqueued_work_wait(void (*wait)(const Device&)) { wait_for_unqueued_work = wait; }

uint64_t devices_used_by_autograd() { return autograd_devices; }

}  // namespace dipu::backend
