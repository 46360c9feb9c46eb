#pragma once

#include <c10/util/flat_hash_map.h>

#include <mutex>

#include "dipu/core/memory/base/chunk.h"
#include "dipu/core/memory/brief_lock.h"

namespace dipu::backend::native_cuda {

// The live blocks by address. PyTorch's CUDA code frees by address alone, and requires a pointer's
// context to be its address, so the context cannot be the block. Thread-safe.
class BlockIndex {
 public:
  void add(Block* block) {
    const std::scoped_lock lock(lock_);
    blocks_[block->address] = block;
  }

  // Null if no block starts there.
  [[nodiscard]] Block* find(const void* address) {
    const std::scoped_lock lock(lock_);
    const auto found = blocks_.find(address);
    return found != blocks_.end() ? found->second : nullptr;
  }

  // Likewise, and forgets it.
  [[nodiscard]] Block* take(const void* address) {
    const std::scoped_lock lock(lock_);
    const auto found = blocks_.find(address);
    if (found == blocks_.end()) return nullptr;
    Block* block = found->second;
    blocks_.erase(found);
    return block;
  }

 private:
  BriefLock lock_;
  ska::flat_hash_map<const void*, Block*> blocks_;
};

}  // namespace dipu::backend::native_cuda
