#pragma once

#include <vector>

#include "dipu/core/memory/base/chunk.h"
#include "dipu/core/memory/pools/memory_source.h"

namespace dipu {

enum class PoolKind : uint8_t {
  kPages,          // TORCH with virtual memory.
  kSegments,       // TORCH without it.
  kWholeSegments,  // TORCH's blocks that must not be split.
  kArena,          // BF.
  kSizes,          // BS, and TORCH's pinned memory.
  kUncached,       // RAW.
};

// What tells one allocator's pools apart.
struct PoolKey {
  PoolId id{};
  PoolKind kind = PoolKind::kPages;
  bool is_large = true;
  bool is_oversize = false;
  // Work queued here may still touch the pool's free chunks, so only work that is ordered after it
  // may reuse them. Null if free chunks are touched by nothing.
  Stream* stream = nullptr;

  bool operator==(const PoolKey&) const = default;
};

// What one allocator's pools share.
struct PoolParts {
  ChunkStore* store;
  MemorySource* source;
  Statistics* statistics;
};

// A way of caching free chunks and of growing. It knows nothing of events and never waits.
// Sizes are already rounded. Not thread-safe: the allocator's lock guards it.
class Pool {
 public:
  Pool(const PoolKey& key, const PoolParts& parts) : key_(key), parts_(parts) {}
  virtual ~Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // A live chunk of at least `size` from the cache, or null.
  [[nodiscard]] virtual Chunk* take(size_t size) = 0;
  // The same from new memory. Null if the source refuses.
  [[nodiscard]] virtual Chunk* grow(size_t size) = 0;
  // A live chunk of exactly these bytes of a free one. Null if this kind of pool cannot do that.
  [[nodiscard]] virtual Chunk* take_at(Chunk* /*free*/, char* /*address*/, size_t /*size*/) {
    return nullptr;
  }
  // Takes back a chunk that no other stream needs.
  virtual void put(Chunk* chunk) = 0;

  // Takes idle memory out of the cache until it has `bytes` or there is no more, and returns the
  // amount. The chunks are kRetiring; `release` them when the pool's stream has passed.
  virtual size_t shed(size_t bytes, std::vector<Chunk*>& chunks) = 0;
  virtual void release(Chunk* chunk) { source().release_segment(chunk); }
  // How much to shed before growing by `size`, to keep useless memory from piling up.
  [[nodiscard]] virtual size_t surplus(size_t /*size*/) const { return 0; }

  // The size of the largest free chunk.
  [[nodiscard]] virtual size_t largest_gap() const = 0;

  [[nodiscard]] const PoolKey& key() const { return key_; }
  [[nodiscard]] bool is_large() const { return key_.is_large; }
  [[nodiscard]] bool is_oversize() const { return key_.is_oversize; }
  [[nodiscard]] Stream* stream() const { return key_.stream; }

  [[nodiscard]] size_t reserved() const { return reserved_; }
  void count_reserved(int64_t change) {
    reserved_ += change;
    if (key_.id != PoolId{})
      statistics().reserved_by_private_pool[key_.id].change(is_large(), change);
  }

  [[nodiscard]] MemoryEvent event(MemoryAction action, const void* address, size_t size) const {
    return {action, reinterpret_cast<uintptr_t>(address), size, stream_handle(), key_.id};
  }
  // As programs see it.
  [[nodiscard]] uintptr_t stream_handle() const {
    return key_.stream != nullptr ? key_.stream->handle() : 0;
  }

 protected:
  [[nodiscard]] ChunkStore& store() const { return *parts_.store; }
  [[nodiscard]] MemorySource& source() const { return *parts_.source; }
  [[nodiscard]] Statistics& statistics() const { return *parts_.statistics; }

 private:
  PoolKey key_;
  PoolParts parts_;
  size_t reserved_ = 0;
};

}  // namespace dipu
