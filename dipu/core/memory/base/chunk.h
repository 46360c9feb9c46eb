// The allocators' records. All of them live in CPU memory.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "dipu/core/runtime/device.h"

namespace dipu {

class CachingAllocator;
class Pool;

// A live allocation, as its user sees it.
struct Block {
  void* address = nullptr;
  CachingAllocator* owner = nullptr;
};

enum class ChunkState : uint8_t {
  kFree,      // In its pool's cache. Work queued on the pool's stream may still touch it.
  kLive,      // The program has it.
  kParked,    // Freed, and waiting for other streams before it returns to the cache.
  kRetiring,  // Out of the cache, and waiting for the pool's stream before it goes to the vendor.
  kUnmapped,  // Addresses with no memory behind them.
  kEdge,      // Not memory: a Segment.
};

// The streams that must finish with a chunk before it is used again.
struct ChunkUsers {
  std::vector<Stream*> streams;  // Those that have no fence yet.
  size_t fences = 0;             // The number of fences that have not passed.
};

// A run of bytes in a segment.
struct Chunk : Block {
  size_t size = 0;
  Chunk* below = nullptr;  // Neighbours by address. The segment closes the ring.
  Chunk* above = nullptr;
  Chunk* previous = nullptr;  // Links of whichever list holds the chunk.
  Chunk* next = nullptr;
  Pool* pool = nullptr;
  size_t requested = 0;
  uint32_t slack = 0;  // Bytes of a live chunk that do not count as allocated.
  uint16_t bin = 0;
  ChunkState state = ChunkState::kFree;
  bool has_users = false;
  std::unique_ptr<ChunkUsers> users;  // Kept for the record's next life.

  [[nodiscard]] char* begin() const { return static_cast<char*>(address); }
  [[nodiscard]] char* end() const { return begin() + size; }
  [[nodiscard]] size_t allocated() const { return size - slack; }
  [[nodiscard]] bool fills_segment() const { return below == above; }
};

// One allocation from the vendor, or one range of addresses. It stands at both ends of its own
// chunks, so that splitting and merging never test for an end.
struct Segment : Chunk {
  void* vendor_address = nullptr;  // Below `address` where dipu had to align it.
  size_t page_bytes = 0;           // Above 0 for a range.
  std::vector<DipuPage> pages;     // By offset, as far as the range was ever mapped.
};

// Recycles records, which keeps the heap out of the hot path. Not thread-safe.
class ChunkStore {
 public:
  explicit ChunkStore(CachingAllocator& owner) : owner_(&owner) {}

  // A record of `pool`'s, linked in below `above`.
  Chunk* insert(Pool* pool, Chunk* above, void* address, size_t size, ChunkState state) {
    if (spare_ == nullptr) [[unlikely]] {
      spare_ = &records_.emplace_back();
      spare_->owner = owner_;
    }
    Chunk* chunk = spare_;
    spare_ = chunk->next;
    chunk->address = address;
    chunk->size = size;
    chunk->pool = pool;
    chunk->state = state;
    chunk->below = above->below;
    chunk->above = above;
    above->below->above = chunk;
    above->below = chunk;
    return chunk;
  }

  // Unlinks the chunk from its neighbours and takes the record back.
  void erase(Chunk* chunk) noexcept {
    chunk->below->above = chunk->above;
    chunk->above->below = chunk->below;
    chunk->next = spare_;
    spare_ = chunk;
  }

 private:
  CachingAllocator* owner_;
  Chunk* spare_ = nullptr;
  std::deque<Chunk> records_;
};

// A queue of chunks, linked through `previous` and `next`.
class ChunkQueue {
 public:
  [[nodiscard]] Chunk* front() const { return front_; }

  void push_back(Chunk* chunk) noexcept {
    chunk->previous = back_;
    chunk->next = nullptr;
    (back_ != nullptr ? back_->next : front_) = chunk;
    back_ = chunk;
  }

  void remove(Chunk* chunk) noexcept {
    (chunk->previous != nullptr ? chunk->previous->next : front_) = chunk->next;
    (chunk->next != nullptr ? chunk->next->previous : back_) = chunk->previous;
  }

 private:
  Chunk* front_ = nullptr;
  Chunk* back_ = nullptr;
};

}  // namespace dipu
