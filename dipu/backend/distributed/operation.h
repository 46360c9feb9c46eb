// The state of a group's calls while they are under way.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/stream.h"
#include "dipu/core/support/text.h"

namespace dipu::backend::distributed {

using Timeout = std::chrono::milliseconds;

// Whether a group still works. After one failure its ranks are out of step, so that is final.
// Thread-safe.
class Health {
 public:
  enum class Cause : uint8_t { kNone, kTimeout, kOther };

  // Keeps the first failure, and returns it as a torch.distributed.DistBackendError. If queued work
  // may go on to use data that never arrived, `spoils_results` makes every wait for the device
  // raise it, until `check` has or `forgive` is called.
  std::exception_ptr fail(const std::string& message, Cause cause = Cause::kOther,
                          bool spoils_results = false);
  [[nodiscard]] Cause cause() const { return cause_; }
  [[nodiscard]] bool has_failed() const { return cause_ != Cause::kNone; }
  [[nodiscard]] std::exception_ptr error() const { return has_failed() ? error_ : nullptr; }

  void check();
  // Raises only a failure that the program has not been told of.
  void check_once();
  void forgive();

  // `fail` calls `end_work` before the program can learn of the failure, so that what the program
  // queues afterwards is not discarded with the rest. It throws nothing.
  void on_failure(const void* owner, std::function<void()> end_work);
  // Once this returns, the owner's function is not running and never will.
  void forget(const void* owner);

 private:
  std::mutex mutex_;
  std::map<const void*, std::function<void()>> endings_;
  std::exception_ptr error_;
  std::atomic<Cause> cause_ = Cause::kNone;
  std::atomic<bool> is_told_ = false;
};

// Without the C++ stack that PyTorch's errors carry.
inline std::string cause_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->msg() : error.what();
}

// What follows the name of a call that has used up its time.
inline std::string timed_out_after(Timeout timeout) {
  return concat(" timed out after ", timeout.count(),
                " ms. Another rank has died, is stuck or makes other calls.");
}

// Makes ops on this thread go to a stream, unseen by autograd.
class OnStream {
 public:
  explicit OnStream(Stream& stream);
  ~OnStream();
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;

 private:
  Stream* outer_stream_;
  int outer_device_;
  c10::impl::ExcludeDispatchKeyGuard below_autograd_;
};

// One call, or a coalesced block of them. It is *settled* once the CPU has done its part, and all
// that remains is queued on its stream. Thread-safe once started.
class Operation {
 public:
  explicit Operation(std::shared_ptr<Health> health) : health_(std::move(health)) {}
  ~Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  // Keeps the program's tensors from being reused until `stream` is done with them.
  void start(Stream& stream, std::vector<at::Tensor> tensors);
  // Null until it has started.
  [[nodiscard]] Stream* stream() const { return stream_; }

  // Only the first call counts.
  void settle(std::exception_ptr error = nullptr) noexcept;
  // Calls back at once, or else on the thread that settles it.
  void on_settled(std::function<void(const std::exception_ptr&)> callback);
  [[nodiscard]] bool is_settled(std::chrono::nanoseconds timeout = {});
  // Waits on the CPU until it is settled, or the group has failed.
  void await_settling();

  [[nodiscard]] bool has_ended();
  [[nodiscard]] std::exception_ptr error();

  // Puts the current stream's later work after it, or raises its error. With `blocks_cpu` it also
  // waits until the device is done, and with a `limit` for no longer than that.
  void wait(bool blocks_cpu, std::optional<Timeout> limit = std::nullopt);

  // For a receive from any rank. Set before it is settled.
  int source_rank = -1;

 private:
  void let_go(bool is_ordered);

  std::shared_ptr<Health> health_;
  Stream* stream_ = nullptr;
  const Stream* origin_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_settled_ = false;
  std::exception_ptr error_;
  std::optional<Event> end_;  // Once it is settled without an error.
  std::vector<at::Tensor> held_;
  std::vector<std::function<void(const std::exception_ptr&)>> callbacks_;
};

}  // namespace dipu::backend::distributed
