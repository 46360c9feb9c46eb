#include "dipu/core/tiling/layout.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

using Sizes = std::vector<int64_t>;

constexpr int64_t kRowBlock = 16;

// Zeros count as ones, so that no stride of an empty tensor can overflow either.
int64_t product(const Sizes& factors) {
  int64_t result = 1;
  for (const int64_t factor : factors) {
    if (__builtin_mul_overflow(result, std::max<int64_t>(factor, 1), &result)) {
      throw std::invalid_argument("its size would overflow 64 bits");
    }
  }
  return std::ranges::count(factors, 0) > 0 ? 0 : result;
}

int64_t blocks_in(int64_t size, int64_t block) { return size / block + (size % block > 0 ? 1 : 0); }

int64_t block_size(DipuFormat format, size_t element_bytes) {
  if (element_bytes == 2 || element_bytes == 4) return 16;
  const bool takes_bytes = format == DIPU_FORMAT_FRACTAL_NZ;
  if (element_bytes == 1 && takes_bytes) return 32;
  throw std::invalid_argument(concat("the format holds elements of ", takes_bytes ? "1, " : "",
                                     "2 or 4 bytes, not ", element_bytes));
}

bool has_depth(DipuFormat format) {
  return format == DIPU_FORMAT_NDC1HWC0 || format == DIPU_FORMAT_FRACTAL_Z_3D;
}

Sizes as_ncdhw(DipuFormat format, Sizes sizes) {
  if (has_depth(format) ? sizes.size() != 5 : sizes.size() > 4) {
    throw std::invalid_argument(concat("the format holds tensors of ",
                                       has_depth(format) ? "5" : "up to 4", " dimensions, not ",
                                       sizes.size()));
  }
  if (has_depth(format)) return sizes;
  if (sizes.size() < 4) sizes.insert(sizes.begin(), 1);
  sizes.resize(4, 1);
  sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

// Rows are innermost but for the block, and are padded to whole tiles.
void stride_as_fractal(TiledLayout& layout) {
  const int64_t pixel = product({blocks_in(layout.rows.size, kRowBlock), kRowBlock, layout.block});
  layout.rows.tiled_stride = layout.block;
  layout.pixels.tiled_stride = pixel;
  layout.channels.tiled_stride = product({layout.pixels.size, pixel});
  layout.planes.tiled_stride =
      product({blocks_in(layout.channels.size, layout.block), layout.channels.tiled_stride});
}

void lay_out_matrices(TiledLayout& layout) {
  Sizes sizes = layout.logical_sizes;
  sizes.resize(std::max<size_t>(sizes.size(), 2), 1);
  const int64_t rows = sizes.end()[-2];
  const int64_t columns = sizes.back();
  sizes.resize(sizes.size() - 2);
  layout.planes = {product(sizes), product({rows, columns})};
  layout.rows = {rows, columns};
  layout.channels = {columns, 1};
  stride_as_fractal(layout);
  sizes.insert(sizes.end(), {blocks_in(columns, layout.block), blocks_in(rows, kRowBlock),
                             kRowBlock, layout.block});
  layout.sizes = std::move(sizes);
}

void lay_out_images(TiledLayout& layout) {
  const Sizes sizes = as_ncdhw(layout.format, layout.logical_sizes);
  const auto [n, c, d, h, w] = std::tuple(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]);
  const int64_t c0 = layout.block;
  const int64_t c1 = blocks_in(c, c0);
  layout.rows = {n, product({c, d, h, w}), product({d, c1, h, w, c0})};
  layout.channels = {c, product({d, h, w}), product({h, w, c0})};
  layout.planes = {d, product({h, w}), product({c1, h, w, c0})};
  layout.pixels = {product({h, w}), 1, c0};
  if (layout.format == DIPU_FORMAT_NC1HWC0) {
    layout.sizes = {n, c1, h, w, c0};
  } else if (layout.format == DIPU_FORMAT_NDC1HWC0) {
    layout.sizes = {n, d, c1, h, w, c0};
  } else {
    layout.sizes = {product({d, c1, h, w}), blocks_in(n, kRowBlock), kRowBlock, c0};
    stride_as_fractal(layout);
  }
}

}  // namespace

const char* name_of(DipuFormat format) {
  switch (format) {
    case DIPU_FORMAT_NC1HWC0:
      return "NC1HWC0";
    case DIPU_FORMAT_FRACTAL_Z:
      return "FRACTAL_Z";
    case DIPU_FORMAT_FRACTAL_NZ:
      return "FRACTAL_NZ";
    case DIPU_FORMAT_NDC1HWC0:
      return "NDC1HWC0";
    case DIPU_FORMAT_FRACTAL_Z_3D:
      return "FRACTAL_Z_3D";
    case DIPU_FORMAT_STRIDED:
      break;
  }
  return "ND";
}

TiledLayout lay_out(DipuFormat format, std::span<const int64_t> logical_sizes,
                    size_t element_bytes) {
  if (format == DIPU_FORMAT_STRIDED) throw std::invalid_argument("the format is not tiled");
  TiledLayout layout{.format = format,
                     .logical_sizes = {logical_sizes.begin(), logical_sizes.end()},
                     .element_bytes = element_bytes,
                     .block = block_size(format, element_bytes)};
  (format == DIPU_FORMAT_FRACTAL_NZ ? lay_out_matrices : lay_out_images)(layout);
  const auto element = static_cast<int64_t>(element_bytes);
  layout.bytes = product({product(layout.sizes), element});
  layout.logical_bytes = product({product(layout.logical_sizes), element});
  return layout;
}

int64_t tiled_place(const TiledLayout& layout, int64_t index) {
  const auto along = [&](const TiledLayout::Axis& axis) {
    return axis.size > 1 ? index / axis.logical_stride % axis.size : 0;
  };
  const int64_t channel = along(layout.channels);
  int64_t place = channel / layout.block * layout.channels.tiled_stride + channel % layout.block;
  for (const TiledLayout::Axis& axis : {layout.planes, layout.rows, layout.pixels}) {
    place += along(axis) * axis.tiled_stride;
  }
  return place;
}

}  // namespace dipu
