// The vendor's own graphs.
#pragma once

#include <memory>
#include <stdexcept>

#include "dipu/core/runtime/stream.h"

namespace dipu {

// Thrown for work that a native graph cannot hold, such as a wait for the stream that captures.
class NotCapturable : public std::runtime_error {
 public:
  NotCapturable();

  // How many this thread has made, so that one which was caught on its way is still known.
  [[nodiscard]] static uint64_t count();
};

// Lends a stream that `only_captures`. Like CUDA's streams, each keeps its own blocks of a pool.
class CaptureStream {
 public:
  // `origin` is the stream that the program captured.
  explicit CaptureStream(Stream& origin);
  ~CaptureStream();
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;

  [[nodiscard]] Stream& get() const { return *stream_; }

 private:
  Stream* stream_ = nullptr;
};

// The stream that all work on the blocks of `stream` comes before, once they are free. That is the
// stream itself, or the origin of one that `only_captures`.
Stream& ordering_stream_of(Stream& stream);

class NativeGraph {
 public:
  // Begins to capture a stream that `only_captures`. Throws DeviceError if the vendor cannot.
  explicit NativeGraph(const Stream& stream);
  // No launch is queued any more. It also abandons a capture.
  ~NativeGraph();
  NativeGraph(const NativeGraph&) = delete;
  NativeGraph& operator=(const NativeGraph&) = delete;

  // The capture has ended even if this throws.
  void end_capture();
  // False if the vendor declines, and then nothing was queued.
  [[nodiscard]] bool launch(const Stream& stream) const;

 private:
  const Stream* captured_;
  bool is_capturing_ = true;
  bool is_made_ = false;
  DipuGraph handle_ = nullptr;
};

}  // namespace dipu
