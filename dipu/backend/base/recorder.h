// How the lower layers hand their work to a graph that is being captured. Nothing is launched on a
// captured stream: each call that would be is recorded instead.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>

#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// Whether the replay may call a structured op's `out=` form, and so needs no copy of the results.
enum class Overload : uint8_t { kAny, kAsCalled };

// graphs/ implements it. It is thread-safe.
class Recorder {
 public:
  virtual ~Recorder() = default;

  virtual bool captures(const Stream& stream) = 0;
  // If the stream, or one of the device's, is being captured, these fail the capture and raise
  // CUDA's error. `what` is the subject of "cannot be captured".
  virtual void refuse(const Stream& stream, std::string_view what) = 0;
  virtual void refuse(const Device& device, std::string_view what) = 0;

  // Replaces the arguments by results that hold nothing until the replay.
  virtual void record_call(const c10::OperatorHandle& op, Stream& stream, torch::jit::Stack& stack,
                           Overload overload) = 0;
  // False if the copy involves no captured stream.
  virtual bool try_record_copy(const at::Tensor& to, const at::Tensor& from, bool non_blocking) = 0;
  // For a storage that is about to move to `memory`.
  virtual void record_move(Stream& stream, const c10::StorageImpl& storage, void* memory,
                           size_t bytes) = 0;

  // Events only order the calls of a capture. Each returns true if the vendor must not be called.
  virtual bool try_record_event(const Event& event, const Stream& stream) = 0;
  virtual bool try_record_wait(const Event& event, const Stream& stream) = 0;
  // Raise if the event's latest record is in a capture: the first only while that capture lasts.
  virtual void require_waitable(const Event& event) = 0;
  virtual void require_timed(const Event& event) = 0;
  virtual void forget(const Event* event) noexcept = 0;
};

namespace detail {
inline Recorder* recorder = nullptr;  // Set once, during the import.
inline std::atomic<bool> has_captures = false;
}  // namespace detail

inline Recorder& recorder() { return *detail::recorder; }

inline bool is_any_capturing() { return detail::has_captures.load(std::memory_order_relaxed); }

inline bool is_capturing(const Stream& stream) {
  return is_any_capturing() && recorder().captures(stream);
}

}  // namespace dipu::backend
