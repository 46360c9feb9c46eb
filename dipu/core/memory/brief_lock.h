#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace dipu {

// A lock for sections that nearly always last nanoseconds. It takes one atomic exchange where
// std::mutex takes two, which is a third of an allocation's cost. Nobody wakes a waiter, so one
// that finds the holder busy with the vendor polls between short sleeps.
class BriefLock {
 public:
  void lock() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait_for_turn();
    }
  }

  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait_for_turn() noexcept {
    constexpr int kLooksPerSleep = 2000;
    while (true) {
      for (int look = 0; look < kLooksPerSleep; ++look) {
        if (!is_held_.load(std::memory_order_relaxed) &&
            !is_held_.exchange(true, std::memory_order_acquire)) {
          return;
        }
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  std::atomic<bool> is_held_ = false;
};

}  // namespace dipu
