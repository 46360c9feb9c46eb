#include "dipu/core/runtime/wait.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "dipu/core/support/error.h"

namespace dipu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

constexpr std::chrono::milliseconds kInterruptInterval{50};
constexpr std::chrono::microseconds kLongestPause{500};

void run_as_is(const std::function<void()>& sleep) { sleep(); }
void never_interrupt() {}

WaitHooks wait_hooks = {.run_unlocked = run_as_is, .check_interrupt = never_interrupt};

struct Failures {
  std::mutex mutex;
  std::vector<std::exception_ptr> all;
};

std::atomic<bool> has_failures = false;
thread_local int exemptions = 0;

Failures& failures() {
  static auto* const instance = new Failures;
  return *instance;
}

void throw_any_failure() {
  if (!has_failures || exemptions > 0) return;
  const std::scoped_lock lock(failures().mutex);
  if (!failures().all.empty()) std::rethrow_exception(failures().all.front());
}

}  // namespace

void start_failing_waits(const std::exception_ptr& failure, const std::function<void()>& end_work) {
  const std::scoped_lock lock(failures().mutex);
  failures().all.push_back(failure);
  has_failures = true;
  if (end_work) end_work();
}

void stop_failing_waits(const std::exception_ptr& failure) {
  const std::scoped_lock lock(failures().mutex);
  std::erase(failures().all, failure);
  has_failures = !failures().all.empty();
}

WithoutWaitFailure::WithoutWaitFailure() { ++exemptions; }
WithoutWaitFailure::~WithoutWaitFailure() { --exemptions; }

void set_wait_hooks(WaitHooks hooks) { wait_hooks = hooks; }

void wait_until(const std::function<bool(nanoseconds)>& is_done) try {
  bool done = is_done(nanoseconds::zero());
  if (done) return throw_any_failure();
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
    throw_any_failure();
    if (done) return;
    wait_hooks.check_interrupt();
  }
} catch (const DeviceError&) {
  throw_any_failure();  // It is the cause of the faults that follow it.
  throw;
}

}  // namespace dipu
