#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "dipu/core/memory/watchers/watcher.h"

namespace dipu {

// DIPU_ALLOCATOR_TRACE: writes an allocator's calls as a plain trace (replay/trace.h).
class TraceWriter final : public Watcher {
 public:
  // If another device or process is writing to `path`, the name gains this process's id and
  // `device`. Throws std::runtime_error if the file cannot be created.
  TraceWriter(const std::string& path, int device, const std::string& description);
  ~TraceWriter() override;
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

  void observe(const MemoryEvent& event) override;

  // Frees the blocks that are still live, as the format demands. Remove the watcher first.
  void finish();

 private:
  void flush();

  std::string path_;
  int file_;
  std::string pending_;  // Not stdio's buffer, which a forked child would write again.
  std::unordered_map<uintptr_t, size_t> ids_;  // Of the live blocks, by address.
  std::vector<size_t> spare_ids_;
};

}  // namespace dipu
