#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dipu/core/memory/base/chunk.h"
#include "dipu/core/memory/base/statistics.h"
#include "dipu/core/memory/watchers/watcher.h"

namespace dipu {

// Takes segments and pages from the vendor, within a limit, and keeps the books on them.
//
// A lack of memory is an answer here, not an exception; any other failure throws DeviceError.
// Not thread-safe: the allocator's lock guards it.
class MemorySource {
 public:
  // Why memory was last refused.
  struct Refusal {
    size_t shortfall = 0;      // Releasing this much may be enough.
    std::string vendor_words;  // Empty if the limit refused.
  };

  // Memory that is off the books, and that the vendor has yet to be given.
  struct OwedFree {
    void* address;
    size_t bytes;
  };

  // A null `device` means pinned memory.
  MemorySource(const Vendor& vendor, Device* device, ChunkStore& store, Statistics& statistics,
               const Watchers& watchers);

  [[nodiscard]] Device* device() const { return device_; }
  // Of virtual memory, or 0 if there is none.
  [[nodiscard]] size_t granularity() const { return granularity_; }
  // Whether TORCH takes pages here, given the user's `expandable_segments`.
  [[nodiscard]] bool uses_pages(std::optional<bool> is_asked_for) const {
    return granularity_ > 0 &&
           is_asked_for.value_or((device_->info().flags & DIPU_DEVICE_PREFERS_SEGMENTS) == 0);
  }
  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] size_t limit() const { return limit_; }
  void set_limit(size_t bytes) { limit_ = bytes; }
  [[nodiscard]] size_t reserved() const { return statistics_->reserved_bytes.current(); }
  [[nodiscard]] const Refusal& refusal() const { return refusal_; }

  // By address.
  [[nodiscard]] const std::map<const char*, Segment>& segments() const { return segments_; }
  // Null if no segment covers the address.
  [[nodiscard]] Segment* segment_at(const void* address);

  // A new segment's only chunk, which is live, or null.
  [[nodiscard]] Chunk* allocate_segment(Pool& pool, size_t bytes);
  // A new range's only chunk, which is unmapped and has `least_bytes` or more, or null.
  [[nodiscard]] Chunk* reserve_range(Pool& pool, size_t least_bytes, size_t page_bytes);
  // Gives back the segment or range that `whole` fills.
  void release_segment(Chunk* whole);

  // While on, `release_segment` only closes a segment's books, and the caller must `free` it.
  void set_defers_frees(bool is_on) { defers_frees_ = is_on; }
  [[nodiscard]] bool owes_frees() const { return !owed_frees_.empty(); }
  [[nodiscard]] std::vector<OwedFree> take_owed_frees() { return std::exchange(owed_frees_, {}); }
  // Needs no lock.
  void free(void* address, size_t bytes) const;

  // Sets aside enough pages for `map` to fill `bytes`, moving spare ones before it creates any.
  [[nodiscard]] bool gather_pages(const Pool& pool, size_t bytes, size_t page_bytes);
  // Maps gathered pages under the whole of an unmapped chunk, or throws and maps none.
  void map(const Chunk& chunk);
  // Turns the chunk's pages into spare ones.
  void unmap(const Chunk& chunk);
  // Spare pages count as reserved until this returns them to the vendor.
  void release_spare_pages();

 private:
  struct SparePage {
    DipuPage handle;
    size_t bytes;
    bool is_large;
    bool was_mapped;
  };

  template <typename Function, typename... Arguments>
  bool ask(const char* action, size_t bytes, Function function, Arguments... arguments);
  bool is_within_limit(size_t bytes);
  bool allocate(size_t bytes, void** address);
  bool create_page(bool is_large, size_t bytes);
  // Those of any size but `kept_bytes`. Returns whether there were any.
  bool destroy_spare_pages(size_t kept_bytes);
  Segment& add_segment(Pool& pool, void* address, size_t bytes);
  void count_mapping(const Chunk& chunk, MemoryAction action);
  void announce(MemoryAction action, const Chunk& chunk);

  const Vendor* vendor_;
  Device* device_;
  ChunkStore* store_;
  Statistics* statistics_;
  const Watchers* watchers_;
  size_t capacity_;
  size_t limit_;
  size_t granularity_ = 0;
  size_t alignment_slack_ = 0;
  bool defers_frees_ = false;
  std::vector<OwedFree> owed_frees_;
  Refusal refusal_;
  std::map<const char*, Segment> segments_;
  std::vector<SparePage> spare_pages_;
};

}  // namespace dipu
