#include "dipu/core/runtime/wait.h"

#include <algorithm>
#include <thread>

namespace dipu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

constexpr std::chrono::milliseconds kInterruptInterval{50};
constexpr std::chrono::microseconds kLongestPause{500};

void run_as_is(const std::function<void()>& sleep) { sleep(); }
void never_interrupt() {}

WaitHooks wait_hooks = {.run_unlocked = run_as_is, .check_interrupt = never_interrupt};

}  // namespace

void set_wait_hooks(WaitHooks hooks) { wait_hooks = hooks; }

void wait_until(const std::function<bool(nanoseconds)>& is_done) {
  bool done = is_done(nanoseconds::zero());
  if (done) return;
  const auto start = Clock::now();
  while (true) {
    wait_hooks.run_unlocked([&] {
      const auto deadline = Clock::now() + kInterruptInterval;
      while (true) {
        done = is_done(kInterruptInterval);
        const auto now = Clock::now();
        if (done || now >= deadline) return;
        // The vendor only polled. Pausing for a share of the time so far bounds the added latency.
        std::this_thread::sleep_for(std::min<nanoseconds>((now - start) / 16, kLongestPause));
      }
    });
    if (done) return;
    wait_hooks.check_interrupt();
  }
}

}  // namespace dipu
