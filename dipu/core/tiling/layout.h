// The shapes of the tiled formats. docs/formats.md has them as a table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "dipu/vendor.h"

namespace dipu {

// "FRACTAL_NZ", as in `NativeMemoryFormat`.
const char* name_of(DipuFormat format);

// Where a tiled format puts the elements of a contiguous tensor.
//
// Every format is a walk over the same four axes, and cuts one of them, the channels, into blocks
// whose elements are adjacent.
struct TiledLayout {
  // Strides count elements.
  struct Axis {
    int64_t size = 1;
    int64_t logical_stride = 0;
    int64_t tiled_stride = 0;  // For the channels, from one block to the next.
  };

  DipuFormat format = DIPU_FORMAT_STRIDED;
  std::vector<int64_t> sizes;  // The storage's shape.
  std::vector<int64_t> logical_sizes;
  size_t element_bytes = 0;
  size_t bytes = 0;  // Of the storage, with its padding.
  size_t logical_bytes = 0;

  int64_t block = 0;  // C0.
  Axis planes;        // D, or FRACTAL_NZ's leading dimensions.
  Axis rows;          // N, or FRACTAL_NZ's rows.
  Axis channels;      // C, or FRACTAL_NZ's columns.
  Axis pixels;        // H and W.
};

// Throws std::invalid_argument, with the reason, if the format cannot hold such a tensor.
TiledLayout lay_out(DipuFormat format, std::span<const int64_t> logical_sizes,
                    size_t element_bytes);

// Where the element with this row-major index is in the storage, counting elements.
int64_t tiled_place(const TiledLayout& layout, int64_t index);

}  // namespace dipu
