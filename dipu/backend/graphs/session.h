// The captures in progress, and which streams belong to each.
#pragma once

#include <string>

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

}  // namespace dipu::backend
