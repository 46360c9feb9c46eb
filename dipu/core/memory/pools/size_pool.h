// The pools in which each block is an allocation of its own from the vendor.
#pragma once

#include <unordered_map>

#include "dipu/core/memory/pools/pool.h"

namespace dipu {

// RAW: a block goes back to the vendor as soon as no stream needs it.
class UncachedPool : public Pool {
 public:
  using Pool::Pool;

  Chunk* take(size_t /*size*/) override { return nullptr; }
  Chunk* grow(size_t size) final { return source().allocate_segment(*this, size); }
  void put(Chunk* chunk) override { release(chunk); }
  size_t shed(size_t /*bytes*/, std::vector<Chunk*>& /*chunks*/) override { return 0; }
  [[nodiscard]] size_t largest_gap() const override { return 0; }
};

// BS: a free block serves only requests of its exact size, the longest idle first.
class SizePool final : public UncachedPool {
 public:
  using UncachedPool::UncachedPool;

  Chunk* take(size_t size) override;
  void put(Chunk* chunk) override;
  size_t shed(size_t bytes, std::vector<Chunk*>& chunks) override;
  [[nodiscard]] size_t largest_gap() const override;

 private:
  std::unordered_map<size_t, ChunkQueue> by_size_;
  ChunkQueue idle_segments_;  // The longest idle first.
};

}  // namespace dipu
