// The watchers that write to stderr. `name` is the allocator's, such as "cuda:0".
#pragma once

#include <string>

#include "dipu/core/memory/watchers/watcher.h"

namespace dipu {

// DIPU_DEBUG_ALLOCATOR: a line for each event in the mask.
class DebugLog final : public Watcher {
 public:
  DebugLog(std::string name, int64_t mask) : name_(std::move(name)), mask_(mask) {}

  void observe(const MemoryEvent& event) override;

 private:
  std::string name_;
  int64_t mask_;
};

// DIPU_MEM_CHECK: the live blocks every `interval` allocations, and one warning above
// `most_blocks`.
class LiveBlockLog final : public Watcher {
 public:
  LiveBlockLog(std::string name, int64_t interval, int64_t most_blocks)
      : name_(std::move(name)), interval_(interval), most_blocks_(most_blocks) {}

  void observe(const MemoryEvent& event) override;

 private:
  std::string name_;
  int64_t interval_;
  int64_t most_blocks_;
  int64_t allocations_ = 0;
  int64_t blocks_ = 0;
  size_t bytes_ = 0;
  bool has_warned_ = false;
};

}  // namespace dipu
