#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "dipu/core/memory/watchers/watcher.h"

namespace dipu {

// Remembers an allocator's latest events, and where its blocks and segments came from.
// Thread-safe.
class History final : public Watcher {
 public:
  // The embedder's record of a call, such as a stack. It is destroyed under the allocator's lock.
  using Context = std::shared_ptr<void>;

  struct Entry {
    MemoryEvent event;
    int64_t microseconds;  // Since the Unix epoch.
    Context context;
  };

  struct Record {
    std::deque<Entry> entries;
    std::unordered_map<uintptr_t, Context> blocks;  // By address.
    std::unordered_map<uintptr_t, Context> segments;
  };

  // Gives `context` to the events that this thread causes while the object lives. Taking a stack
  // may call Python, so it cannot wait until the allocator has its lock.
  class Scope {
   public:
    explicit Scope(Context context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Context context_;
    const Context* outer_;
  };

  // Keeps the newest `length` events, leaving out the `skipped` actions.
  void configure(size_t length, std::vector<MemoryAction> skipped);
  void clear_entries();
  // Also forgets the origins, which go stale once nothing is observed.
  void clear();

  void observe(const MemoryEvent& event) override;
  // An entry that the allocator did not cause.
  void annotate(const MemoryEvent& event, Context context);

  [[nodiscard]] Record record();
  // Null if the block is not live or has no context.
  [[nodiscard]] Context context_of(uintptr_t block);

 private:
  void append(const MemoryEvent& event, Context context);

  std::mutex mutex_;
  size_t length_ = 0;
  std::vector<MemoryAction> skipped_;
  Record record_;
};

}  // namespace dipu
