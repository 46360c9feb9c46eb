#include "dipu/core/memory/pools/size_pool.h"

#include <algorithm>

namespace dipu {

Chunk* SizePool::take(size_t size) {
  const auto queue = by_size_.find(size);
  Chunk* chunk = queue != by_size_.end() ? queue->second.front() : nullptr;
  if (chunk == nullptr) return nullptr;
  queue->second.remove(chunk);
  idle_segments_.remove(chunk->above);
  chunk->state = ChunkState::kLive;
  return chunk;
}

void SizePool::put(Chunk* chunk) {
  by_size_[chunk->size].push_back(chunk);
  idle_segments_.push_back(chunk->above);
  chunk->state = ChunkState::kFree;
}

size_t SizePool::shed(size_t bytes, std::vector<Chunk*>& chunks) {
  size_t found = 0;
  while (found < bytes && idle_segments_.front() != nullptr) {
    const size_t size = idle_segments_.front()->size;
    chunks.emplace_back(take(size))->state = ChunkState::kRetiring;
    if (by_size_[size].front() == nullptr) by_size_.erase(size);
    found += size;
  }
  return found;
}

size_t SizePool::largest_gap() const {
  size_t largest = 0;
  for (const Chunk* idle = idle_segments_.front(); idle != nullptr; idle = idle->next) {
    largest = std::max(largest, idle->size);
  }
  return largest;
}

}  // namespace dipu
