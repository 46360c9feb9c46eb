#pragma once

#include <chrono>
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

}  // namespace dipu
