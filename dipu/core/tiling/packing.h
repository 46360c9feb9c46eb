// Conversion between contiguous and tiled bytes in CPU memory, for vendors that do not convert.
#pragma once

#include "dipu/core/tiling/layout.h"

namespace dipu {

// `tiled` has `layout.bytes` and `logical` has `layout.logical_bytes`. They do not overlap.
// Padding is written as zeros, and never read.
void pack(const TiledLayout& layout, void* tiled, const void* logical);
void unpack(const TiledLayout& layout, void* logical, const void* tiled);

}  // namespace dipu
