#pragma once

#include <chrono>
#include <exception>
#include <functional>

namespace dipu {

// Lets the program that embeds the core take part in waits. Python releases the GIL and raises
// KeyboardInterrupt through it.
struct WaitHooks {
  // Runs `sleep` with the embedder's locks released.
  void (*run_unlocked)(const std::function<void()>& sleep);
  // Throws if the wait should be abandoned.
  void (*check_interrupt)();
};

// Call once, before any device is used.
void set_wait_hooks(WaitHooks hooks);

// Every wait for a device goes through here. `is_done(timeout)` may block for up to `timeout`; it
// is first asked with none. The caller holds no core lock, and must expect an exception.
void wait_until(const std::function<bool(std::chrono::nanoseconds timeout)>& is_done);

// Between these two calls every wait throws `failure`. It is for queued work that ended without
// doing its job, unknown to the vendor, and whose results must not reach the program.
// `end_work` runs first, while no wait can return or throw. It must not wait through `wait_until`.
void start_failing_waits(const std::exception_ptr& failure,
                         const std::function<void()>& end_work = nullptr);
void stop_failing_waits(const std::exception_ptr& failure);

// Exempts this thread's waits from that, for cleaning up.
class WithoutWaitFailure {
 public:
  WithoutWaitFailure();
  ~WithoutWaitFailure();
  WithoutWaitFailure(const WithoutWaitFailure&) = delete;
  WithoutWaitFailure& operator=(const WithoutWaitFailure&) = delete;
};

}  // namespace dipu
