// What the routes of ops, and the calls of streams and events, do while a stream is captured.
// Nothing is launched on such a stream: each call that would be becomes a step of the graph.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>

#include "dipu/backend/base/arguments.h"
#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

namespace detail {
inline std::atomic<bool> has_captures = false;
bool is_in_a_capture(const Stream& stream);
}  // namespace detail

inline bool is_any_capturing() { return detail::has_captures.load(std::memory_order_relaxed); }

inline bool is_capturing(const Stream& stream) {
  return is_any_capturing() && detail::is_in_a_capture(stream);
}

// If the stream, or one of the device's, is being captured, these fail the capture and raise CUDA's
// error. `what` is the subject of "cannot be captured".
void refuse_in_capture(const Stream& stream, std::string_view what);
void refuse_in_capture(const Device& device, std::string_view what);

// Whether the replay may call a structured op's `out=` form, and so needs no copy of the results.
enum class Overload : uint8_t { kAny, kAsCalled };

// Replaces the arguments by results that hold nothing until the replay.
void capture_call(const c10::OperatorHandle& op, Stream& stream, torch::jit::Stack& stack,
                  Overload overload);
// The same for an op with a vendor's kernel. False, and no change, if its stream is not captured or
// if the next route must first take the call apart.
bool try_capture(const c10::OperatorHandle& op, const ArgumentRoles& roles,
                 torch::jit::Stack& stack);
// False if the copy involves no captured stream.
bool try_capture_copy(const at::Tensor& to, const at::Tensor& from, bool non_blocking);
// For a storage that is about to move to `memory`.
void capture_move(Stream& stream, const c10::StorageImpl& storage, void* memory, size_t bytes);

// Events only order the steps of a capture. Each returns true if the vendor must not be called.
bool capture_record(const Event& event, const Stream& stream);
bool capture_wait(const Event& event, const Stream& stream);
// Raise if the event's latest record is in a capture: the first only while that capture lasts.
void require_waitable(const Event& event);
void require_timed(const Event& event);
void forget_event(const Event* event) noexcept;

}  // namespace dipu::backend
