#include "dipu/core/runtime/native_graph.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/process.h"

namespace dipu {
namespace {

thread_local uint64_t refusals_to_capture = 0;

struct CaptureStreams {
  struct Entry {
    Stream* stream;
    Stream* origin;
    bool is_lent;
  };

  std::mutex mutex;
  std::vector<Entry> all;
};

CaptureStreams& capture_streams() {
  static auto* const instance = new CaptureStreams;
  return *instance;
}

// With the lock held.
CaptureStreams::Entry& entry_of(const Stream& stream) {
  return *std::ranges::find(capture_streams().all, &stream, &CaptureStreams::Entry::stream);
}

}  // namespace

// A recipe takes an error with this beginning for the device's, and not for its own failure.
NotCapturable::NotCapturable()
    : runtime_error("CUDA error: a native graph cannot hold work that needs the CPU") {
  ++refusals_to_capture;
}

uint64_t NotCapturable::count() { return refusals_to_capture; }

CaptureStream::CaptureStream(Stream& origin) {
  {
    const std::scoped_lock lock(capture_streams().mutex);
    for (auto& [stream, its_origin, is_lent] : capture_streams().all) {
      if (its_origin != &origin || is_lent) continue;
      is_lent = true;
      stream_ = stream;
      return;
    }
  }
  stream_ = &origin.device().new_capture_stream();
  const std::scoped_lock lock(capture_streams().mutex);
  capture_streams().all.push_back({stream_, &origin, /*is_lent=*/true});
}

CaptureStream::~CaptureStream() {
  const std::scoped_lock lock(capture_streams().mutex);
  entry_of(*stream_).is_lent = false;
}

Stream& ordering_stream_of(Stream& stream) {
  if (!stream.only_captures()) return stream;
  const std::scoped_lock lock(capture_streams().mutex);
  return *entry_of(stream).origin;
}

NativeGraph::NativeGraph(const Stream& stream) : captured_(&stream) {
  const Device& device = stream.device();
  device.vendor().call("begin a graph", device.vendor()->graphs->capture_begin, device.ordinal(),
                       stream.native());
}

NativeGraph::~NativeGraph() {
  if (is_retired()) return;
  const Device& device = captured_->device();
  const DipuGraphGroup& graphs = *device.vendor()->graphs;
  DipuError ignored;
  if (is_capturing_) {
    is_made_ =
        graphs.capture_end(device.ordinal(), captured_->native(), &handle_, &ignored) == DIPU_OK;
  }
  if (is_made_) graphs.destroy(device.ordinal(), handle_, &ignored);
}

void NativeGraph::end_capture() {
  const Device& device = captured_->device();
  is_capturing_ = false;
  is_made_ = device.vendor().call("end a graph", device.vendor()->graphs->capture_end,
                                  device.ordinal(), captured_->native(), &handle_);
}

bool NativeGraph::launch(const Stream& stream) const {
  const Device& device = stream.device();
  return device.vendor().call_if_supported("launch a graph", device.vendor()->graphs->launch,
                                           device.ordinal(), handle_, stream.native());
}

}  // namespace dipu
