// When each launch ran on its device.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "dipu/backend/launch/launch.h"
#include "dipu/core/runtime/event.h"

namespace dipu::backend {

// The profiler's ids for the op and the `record_function` that a thread is in. 0 is none.
struct Correlation {
  uint64_t op = 0;
  uint64_t annotation = 0;
};

struct DeviceSpan {
  LaunchKind kind;
  std::string name;
  const Stream* stream = nullptr;
  Correlation correlation;
  uint64_t bytes = 0;  // Of a copy, or of all that a fallback moved to and from the CPU.
  // Nanoseconds since the epoch.
  int64_t launched = 0;
  int64_t start = 0;
  int64_t end = 0;
};

int64_t nanoseconds_since_epoch();

// Puts an event before and after each launch, so it needs nothing else of a vendor. It never waits
// until it is finished. Thread-safe.
class Timeline final : public LaunchHook {
 public:
  explicit Timeline(Correlation (*correlate)()) : correlate_(correlate) {}

  void around(const Launch& launch, c10::function_ref<void()> run) override;

  // Waits for the launches so far, and gives them up.
  std::vector<DeviceSpan> finish();

 private:
  struct Pending {
    DeviceSpan span;
    Event before;
    Event after;
  };

  // Events tell only the time between them, so a device's times count from its first.
  struct Clock {
    std::optional<Event> zero;
    std::vector<Event> spare;
  };

  Event record_on(const Stream& stream);
  void collect(std::deque<Pending>& queue);

  Correlation (*correlate_)();
  std::mutex mutex_;
  std::map<const Device*, Clock> clocks_;
  std::map<const Stream*, std::deque<Pending>> pending_;
  std::vector<DeviceSpan> spans_;
};

}  // namespace dipu::backend
