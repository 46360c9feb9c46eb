#pragma once

#include <utility>
#include <vector>

#include "dipu/backend/graphs/native_runs.h"

namespace dipu::backend {

// Replays a recording: by the vendor's graphs where it has any, and otherwise call by call.
class Player {
 public:
  // Makes those graphs, and runs nothing. `origin` and `pool` are the capture's.
  Player(Recording recording, Stream& origin, PoolId pool);
  // Never waits. Graphs that are still queued are destroyed when a later player comes or goes.
  ~Player();
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  [[nodiscard]] const Recording& recording() const { return recording_; }
  // For each native graph, its first call and the one after its last.
  [[nodiscard]] std::vector<std::pair<size_t, size_t>> native_runs() const;

  // `stream` is the current one.
  void replay(Stream& stream);

 private:
  Recording recording_;
  DeviceDraws draws_;
  std::vector<NativeRun> runs_;
  Stream* latest_stream_ = nullptr;  // The last one to use the graphs, or the memory of `draws_`.
};

}  // namespace dipu::backend
