#include "dipu/core/tiling/packing.h"

#include <algorithm>
#include <cstring>

namespace dipu {
namespace {

// Rows are taken a few at a time, so that both sides are touched in runs longer than a block.
constexpr int64_t kRowsAtOnce = 16;

// Calls `move(tiled, logical, count)` for each block: `count` elements that are adjacent from index
// `tiled`, and a channel apart from index `logical`.
template <typename Move>
void for_each_block(const TiledLayout& layout, const Move& move) {
  const TiledLayout::Axis planes = layout.planes;
  const TiledLayout::Axis rows = layout.rows;
  const TiledLayout::Axis channels = layout.channels;
  const TiledLayout::Axis pixels = layout.pixels;
  for (int64_t plane = 0; plane < planes.size; ++plane) {
    for (int64_t first = 0; first < rows.size; first += kRowsAtOnce) {
      for (int64_t channel = 0; channel < channels.size; channel += layout.block) {
        const int64_t count = std::min(layout.block, channels.size - channel);
        const int64_t tiled =
            plane * planes.tiled_stride + channel / layout.block * channels.tiled_stride;
        const int64_t logical = plane * planes.logical_stride + channel * channels.logical_stride;
        for (int64_t row = first; row < std::min(first + kRowsAtOnce, rows.size); ++row) {
          for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
            move(tiled + row * rows.tiled_stride + pixel * pixels.tiled_stride,
                 logical + row * rows.logical_stride + pixel * pixels.logical_stride, count);
          }
        }
      }
    }
  }
}

template <int64_t kBytes>
void move_elements(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
                   int64_t count) {
  if (to_step == from_step) {
    std::memcpy(to, from, count * kBytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * kBytes, from + i * from_step * kBytes, kBytes);
  }
}

template <int64_t kBytes>
void convert(const TiledLayout& layout, bool is_packing, std::byte* to, const std::byte* from) {
  const int64_t step = layout.channels.logical_stride;
  for_each_block(layout, [=](int64_t tiled, int64_t logical, int64_t count) {
    if (is_packing) {
      move_elements<kBytes>(to + tiled * kBytes, 1, from + logical * kBytes, step, count);
    } else {
      move_elements<kBytes>(to + logical * kBytes, step, from + tiled * kBytes, 1, count);
    }
  });
}

void convert(const TiledLayout& layout, bool is_packing, void* destination, const void* source) {
  if (layout.bytes == 0) return;
  auto* to = static_cast<std::byte*>(destination);
  const auto* from = static_cast<const std::byte*>(source);
  if (layout.element_bytes == 1) return convert<1>(layout, is_packing, to, from);
  if (layout.element_bytes == 2) return convert<2>(layout, is_packing, to, from);
  convert<4>(layout, is_packing, to, from);
}

}  // namespace

void pack(const TiledLayout& layout, void* tiled, const void* logical) {
  if (layout.bytes != layout.logical_bytes) std::memset(tiled, 0, layout.bytes);
  convert(layout, /*is_packing=*/true, tiled, logical);
}

void unpack(const TiledLayout& layout, void* logical, const void* tiled) {
  convert(layout, /*is_packing=*/false, logical, tiled);
}

}  // namespace dipu
