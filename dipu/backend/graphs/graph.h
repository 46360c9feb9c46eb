#pragma once

#include <c10/core/StorageImpl.h>

#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "dipu/core/memory/base/statistics.h"
#include "dipu/core/runtime/stream.h"

namespace dipu::backend {

class Player;

// What torch.cuda.CUDAGraph stands on. One thread at a time may use it.
class Graph {
 public:
  Graph() = default;
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Captures the current stream. With no `pool`, the graph gets one of its own.
  void begin(PoolId pool);
  // After an error the graph is empty again.
  void end();
  // Queues the calls on the current stream of the device that was captured.
  void replay();
  // Also abandons a capture. Tensors of the pool stay valid.
  void reset();

  [[nodiscard]] bool is_captured() const { return player_ != nullptr; }
  [[nodiscard]] PoolId pool() const;
  // The op of each call.
  [[nodiscard]] std::vector<std::string> calls() const;
  // For each of the vendor's own graphs, its first call and the one after its last.
  [[nodiscard]] std::vector<std::pair<size_t, size_t>> native_runs() const;

 private:
  void require_captured(const char* call) const;
  void release_pool(const Stream& origin);

  Stream* origin_ = nullptr;  // From `begin` to `reset`.
  PoolId pool_;
  std::shared_ptr<Player> player_;
  std::vector<const Stream*> captured_streams_;
  std::set<Stream*> replay_streams_;
};

// Whether replays may use its address, so that it must not move.
bool is_memory_of_a_graph(const c10::StorageImpl& storage);

// Installs the recorder, and serves torch.accelerator.Graph in the releases that have it.
void install_graphs();

}  // namespace dipu::backend
