// The captures in progress, and which streams belong to each.
#pragma once

#include <string>

#include "dipu/backend/base/recorder.h"
#include "dipu/backend/graphs/recording.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

// From here on, the work of `origin` and of the streams that wait for it is recorded, and their
// allocations come from `pool`. The caller must release the pool, however the capture ends.
void begin_capture(Stream& origin, PoolId pool);

struct EndedCapture {
  Recording recording;
  std::vector<const Stream*> streams;
};

// Raises CUDA's error if the capture has failed or left work unjoined. It has ended even then.
EndedCapture end_capture(const Stream& origin);

// The following are for a stream that is being captured.

PoolId pool_of_capture(const Stream& stream);
void add_call(const Stream& stream, RecordedCall call);
// Reserves the next draw of `generator`, which gets its state back when the capture ends.
CapturedDraw capture_draw(const Stream& stream, const at::Generator& generator);
// Raises CUDA's error for an operation that is not permitted, and `end_capture` will raise too.
[[noreturn]] void fail_capture(const Stream& stream, const std::string& cause);

// calls.cpp has the methods for calls, and session.cpp those for streams and events.
class GraphRecorder final : public Recorder {
 public:
  bool captures(const Stream& stream) override;
  void refuse(const Stream& stream, std::string_view what) override;
  void refuse(const Device& device, std::string_view what) override;
  void record_call(const c10::OperatorHandle& op, Stream& stream, torch::jit::Stack& stack,
                   Overload overload) override;
  bool try_record_copy(const at::Tensor& to, const at::Tensor& from, bool non_blocking) override;
  void record_move(Stream& stream, const c10::StorageImpl& storage, void* memory,
                   size_t bytes) override;
  bool try_record_event(const Event& event, const Stream& stream) override;
  bool try_record_wait(const Event& event, const Stream& stream) override;
  void require_waitable(const Event& event) override;
  void require_timed(const Event& event) override;
  void forget(const Event* event) noexcept override;
};

}  // namespace dipu::backend
