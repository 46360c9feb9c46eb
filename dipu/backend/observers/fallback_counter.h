#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "dipu/backend/launch/launch.h"

namespace dipu::backend {

// Whether the CPU does work here that a kernel could do. `item()` is a read, on any device.
bool is_avoidable_fallback(const Launch& launch);

struct FallbackCost {
  uint64_t calls = 0;
  uint64_t bytes = 0;  // Copied between the device and the CPU.
  std::chrono::nanoseconds time{};
};

// Adds up the fallbacks of every thread while it is attached. One that raises is not counted.
class FallbackCounter final : public LaunchHook {
 public:
  using Listener = std::function<void(const c10::OperatorName&, const FallbackCost&)>;

  // `on_change` gets an op's new total, under the counter's lock.
  explicit FallbackCounter(Listener on_change = {}) : on_change_(std::move(on_change)) {}

  void around(const Launch& launch, c10::function_ref<void()> run) override;
  [[nodiscard]] bool wants_only_fallbacks() const override { return true; }

  // By the op's full name.
  [[nodiscard]] std::map<std::string, FallbackCost> costs();

 private:
  Listener on_change_;
  std::mutex mutex_;
  std::unordered_map<c10::OperatorName, FallbackCost> costs_;
};

}  // namespace dipu::backend
