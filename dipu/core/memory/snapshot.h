#pragma once

#include <vector>

#include "dipu/core/memory/pools/memory_source.h"

namespace dipu {

struct BlockPicture {
  uintptr_t address = 0;
  size_t size = 0;
  size_t requested = 0;
  ChunkState state = ChunkState::kFree;  // kFree, kLive or kParked.
};

// One allocation from the vendor, or one run of mapped pages.
struct SegmentPicture {
  uintptr_t address = 0;
  size_t size = 0;
  uintptr_t stream = 0;
  PoolId pool{};
  bool is_large = false;
  bool is_expandable = false;
  std::vector<BlockPicture> blocks;  // They cover the segment, in order.
};

// Bytes that the vendor handed out as one allocation, or as whole pages.
struct Extent {
  char* address = nullptr;
  size_t size = 0;
  bool is_paged = false;
};

// All of a source's memory, by address.
std::vector<SegmentPicture> picture_of(const MemorySource& source);

// The live and parked blocks of one private pool, by address.
std::vector<BlockPicture> active_blocks_of(const MemorySource& source, PoolId pool);

}  // namespace dipu
