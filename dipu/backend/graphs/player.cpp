#include "dipu/backend/graphs/player.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/launch/known_integers.h"
#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/wait_purpose.h"
#include "dipu/core/settings/settings.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// Graphs that nobody owns any more, and the end of their last launch.
struct DroppedGraphs {
  Event end;
  std::vector<NativeRun> runs;
};

// Keeps `dropped` too, and destroys all graphs that have finished.
void destroy_finished_graphs(std::list<DroppedGraphs> dropped = {}) {
  static std::mutex mutex;
  static auto* const waiting = new std::list<DroppedGraphs>;
  const std::scoped_lock lock(mutex);
  waiting->splice(waiting->end(), dropped);
  // Python's collector can drop a graph while this thread captures another.
  if (CapturingHook::of_this_thread() != nullptr) return;
  const WaitPurpose purpose(vendor(), DIPU_WAIT_FOR_MEMORY);
  waiting->remove_if([](const DroppedGraphs& each) {
    try {
      return each.end.has_passed();
    } catch (const DeviceError&) {
      return false;  // The program's next wait reports it.
    }
  });
}

size_t random_calls_in(const Recording& recording) {
  return std::ranges::count_if(recording.calls,
                               [](const RecordedCall& call) { return call.random.has_value(); });
}

}  // namespace

Player::Player(Recording recording, Stream& origin, PoolId pool)
    : recording_(std::move(recording)), draws_(origin, random_calls_in(recording_)) {
  if (vendor()->graphs == nullptr || vendor()->streams == nullptr || recording_.calls.empty() ||
      !settings().is_on("DIPU_NATIVE_GRAPHS")) {
    return;
  }
  destroy_finished_graphs();
  runs_ = capture_runs(recording_, origin, pool, draws_);
  if (draws_.size() > 0) latest_stream_ = &origin;
}

Player::~Player() {
  if (runs_.empty() || is_retired()) return;
  try {
    std::list<DroppedGraphs> dropped;
    if (latest_stream_ != nullptr) {
      draws_.record_use_on(*latest_stream_);
      const WaitPurpose purpose(vendor(), DIPU_WAIT_FOR_MEMORY);
      if (CapturingHook::of_this_thread() != nullptr || !latest_stream_->is_idle()) {
        Event end(latest_stream_->device());
        end.record(*latest_stream_);
        dropped.push_back({std::move(end), std::move(runs_)});
      }
    }
    destroy_finished_graphs(std::move(dropped));
  } catch (const std::exception&) {
    // The device has failed. Leaking is safer than destroying a graph that may be queued.
    for (NativeRun& run : runs_) std::ignore = run.graph.release();
  }
}

std::vector<std::pair<size_t, size_t>> Player::native_runs() const {
  std::vector<std::pair<size_t, size_t>> bounds;
  bounds.reserve(runs_.size());
  for (const NativeRun& run : runs_) bounds.emplace_back(run.first, run.end);
  return bounds;
}

void Player::replay(Stream& stream) {
  const std::vector<RandomDraw> firsts = reserve_draws(recording_);
  const std::span<const RecordedCall> calls = recording_.calls;
  size_t next = 0;
  if (!runs_.empty() && hooks_allow_native_graphs()) {
    // As on CUDA, the launches of one graph never overlap.
    if (latest_stream_ != nullptr) stream.wait(*latest_stream_);
    latest_stream_ = &stream;
    draws_.upload(firsts, stream);
    for (const NativeRun& run : runs_) {
      replay_calls(calls.subspan(next, run.first - next), firsts);
      for (const auto& [address, bytes] : run.written) forget_integers_at(address, bytes);
      const MemoryAccess access;
      next = run.has_its_memory() && run.graph->launch(stream) ? run.end : run.first;
    }
  }
  replay_calls(calls.subspan(next), firsts);
}

}  // namespace dipu::backend
