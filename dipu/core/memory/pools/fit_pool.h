#pragma once

#include <algorithm>
#include <utility>

#include "dipu/core/memory/pools/free_bins.h"
#include "dipu/core/memory/pools/pool.h"

namespace dipu {

// What the pools that split and merge chunks have in common.
// Invariant: the free chunks are those in the bins, and no two of them are neighbours.
class FitPool : public Pool {
 public:
  FitPool(const PoolKey& key, const PoolParts& parts, FreeBins::Order order)
      : Pool(key, parts), bins_(order) {}

  [[nodiscard]] size_t largest_gap() const final {
    size_t largest = 0;
    bins_.visit_from(0, [&](const Chunk* chunk) {
      largest = std::max(largest, chunk->size);
      return true;
    });
    return largest;
  }

 protected:
  [[nodiscard]] FreeBins& bins() { return bins_; }

  // The unmapped chunk into which the pool would grow next, if any. The free chunk below it is
  // used last, since whatever stays free there makes the next growth smaller.
  [[nodiscard]] Chunk* frontier() const { return frontier_; }
  void set_frontier(Chunk* frontier) {
    Chunk* const old = std::exchange(frontier_, frontier);
    for (const Chunk* changed : {old, frontier}) {
      if (changed != nullptr && is_free(changed->below)) refile(changed->below);
    }
  }

  static bool is_free(const Chunk* chunk) { return chunk->state == ChunkState::kFree; }

  // Takes the whole of a free chunk.
  Chunk* claim(Chunk* free) noexcept {
    bins_.remove(free);
    free->state = ChunkState::kLive;
    return free;
  }

  // Takes the first `size` bytes of a larger free chunk.
  [[gnu::always_inline]] Chunk* claim_front(Chunk* free, size_t size) {
    Chunk* front = store().insert(this, free, free->address, size, ChunkState::kLive);
    free->address = free->begin() + size;
    free->size -= size;
    refile(free);
    return front;
  }

  // Frees a chunk, and returns the free chunk of which it is now part.
  [[gnu::always_inline]] Chunk* merge(Chunk* chunk) noexcept {
    Chunk* const below = chunk->below;
    Chunk* const above = chunk->above;
    Chunk* merged = below;
    if (is_free(above)) {
      merged = above;
      if (is_free(below)) {
        bins_.remove(below);
        absorb_into_above(below);
      }
      absorb_into_above(chunk);
    } else if (is_free(below)) {
      below->size += chunk->size;
      store().erase(chunk);
    } else {
      chunk->state = ChunkState::kFree;
      bins_.insert(chunk, bin_for(chunk));
      return chunk;
    }
    refile(merged);
    return merged;
  }

  void absorb_into_above(Chunk* chunk) noexcept {
    chunk->above->address = chunk->address;
    chunk->above->size += chunk->size;
    store().erase(chunk);
  }

 private:
  [[nodiscard]] unsigned bin_for(const Chunk* chunk) const {
    return chunk->above == frontier_ ? FreeBins::kLastResort : FreeBins::bin_of(chunk->size);
  }

  void refile(Chunk* free) noexcept { bins_.move(free, bin_for(free)); }

  Chunk* frontier_ = nullptr;
  FreeBins bins_;
};

}  // namespace dipu
