// Turns the runs of a recording's calls that need only the device into the vendor's own graphs.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "dipu/backend/graphs/device_draws.h"
#include "dipu/backend/graphs/recording.h"
#include "dipu/core/runtime/native_graph.h"

namespace dipu::backend {

struct NativeRun {
  // The memory that a storage had at the capture. The recording keeps the storage alive.
  struct Placement {
    const c10::StorageImpl* storage;
    const void* address;
    size_t bytes;
  };

  // False while the program has resized, exported or lazily cloned a tensor that the graph uses.
  [[nodiscard]] bool has_its_memory() const;

  size_t first = 0;  // Its calls are those from here up to `end`.
  size_t end = 0;
  std::unique_ptr<NativeGraph> graph;
  std::vector<Placement> placements;
  std::map<const void*, size_t> written;  // The address and size of each storage that it writes.
};

// Runs nothing. The calls' temporaries and workspaces come from `pool`. The runs are in order, and
// leave out whatever could not be captured, for whichever reason.
std::vector<NativeRun> capture_runs(const Recording& recording, Stream& origin, PoolId pool,
                                    DeviceDraws& draws);

}  // namespace dipu::backend
