#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "dipu/core/memory/base/config.h"
#include "dipu/core/memory/simulation/trace.h"
#include "dipu/core/memory/watchers/trace_file.h"
#include "dipu/core/memory/watchers/watcher.h"

namespace dipu {

// DIPU_ALLOCATOR_TRACE: writes an allocator's calls as a trace (simulation/trace.h).
class TraceWriter final : public Watcher {
 public:
  // Throws as TraceFile does.
  TraceWriter(const std::string& path, int index, const std::string& description,
              const TracedDevice& device);

  void observe(const MemoryEvent& event) override;
  // They hold for the calls that follow. Needs no lock.
  void note_settings(const AllocatorConfig& config);

  // Frees the blocks that are still live, which marks a whole trace. Remove the watcher first.
  void finish();

 private:
  TraceFile file_;
  std::unordered_map<uintptr_t, size_t> ids_;  // Of the live blocks, by address.
  std::vector<size_t> spare_ids_;
};

}  // namespace dipu
