// Weights of 4 bits, in the layout of NVIDIA's tensor cores, so that checkpoints move both ways.
//
// The packed tensor is [rows / 8, columns / (32 * words), 32, words] of int32. Its third dimension
// is a row of the 8, and then one of 4 lanes. Of each 32 columns, lane L holds those numbered
// 8 * Q + 2 * L + P in one word, at the nibble 4 * P + Q.
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "dipu/backend/adapters/adapter.h"

namespace dipu::backend {
namespace {

constexpr int64_t kRowsOfInt4Tile = 8;
constexpr int64_t kColumnsOfInt4Word = 32;
constexpr int64_t kMostUnpackedWeights = 1 << 22;  // At one time.

// Adds a last dimension, with the low half of each byte and then the high one.
Tensor nibbles_of(const Tensor& bytes) {
  return at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1);
}

// Each byte of `weights` has an even column in its high half.
Tensor convert_weight_to_int4pack(const Tensor& weights, int64_t inner_k_tiles) {
  TORCH_CHECK(weights.dim() == 2 && weights.scalar_type() == at::kByte,
              "_convert_weight_to_int4pack takes a uint8 matrix with two weights in each byte, but "
              "got ",
              weights.scalar_type(), " of size ", weights.sizes());
  TORCH_CHECK(inner_k_tiles == 2 || inner_k_tiles == 4 || inner_k_tiles == 8,
              "innerKTiles must be 2, 4 or 8, but got ", inner_k_tiles);
  const int64_t words = inner_k_tiles / 2;
  const int64_t columns = 2 * weights.size(1);
  TORCH_CHECK(columns % (words * kColumnsOfInt4Word) == 0, "Each row has ", columns,
              " weights, which must be a multiple of 16 * innerKTiles = ", 16 * inner_k_tiles);
  const BelowAutograd plain;
  const int64_t tiles = (weights.size(0) + kRowsOfInt4Tile - 1) / kRowsOfInt4Tile;
  const int64_t spans = columns / (words * kColumnsOfInt4Word);
  // Tile, span, row, lane, word, Q / 2, Q % 2.
  const Tensor bytes =
      at::constant_pad_nd(weights, {0, 0, 0, (tiles * kRowsOfInt4Tile) - weights.size(0)})
          .reshape({tiles, kRowsOfInt4Tile, spans, words, 2, 2, 4})
          .permute({0, 2, 1, 6, 3, 4, 5});
  const auto pairs_of = [](const Tensor& nibbles) {
    return nibbles.select(-1, 0).bitwise_or(nibbles.select(-1, 1).bitwise_left_shift(4));
  };
  return at::cat({pairs_of(bytes.bitwise_right_shift(4)), pairs_of(bytes.bitwise_and(15))}, -1)
      .contiguous()
      .view({tiles, spans, 32, 4 * words})
      .view(at::kInt);
}

// A float32 matrix.
Tensor unpack_int4(const Tensor& packed, int64_t group_size, const Tensor& scales_and_zeros) {
  const int64_t rows = packed.size(0) * kRowsOfInt4Tile;
  const Tensor bytes = packed.view(at::kByte).view(
      {packed.size(0), packed.size(1), kRowsOfInt4Tile, 4, packed.size(3), 2, 2});
  const Tensor factors = scales_and_zeros.transpose(0, 1).to(at::kFloat);
  return nibbles_of(bytes)
      .permute({0, 2, 1, 4, 6, 7, 3, 5})
      .reshape({rows, factors.size(1), group_size})
      .to(at::kFloat)
      .sub_(8)
      .mul_(factors.narrow(2, 0, 1))
      .add_(factors.narrow(2, 1, 1))
      .flatten(1);
}

Tensor weight_int4pack_mm(const Tensor& input, const Tensor& packed, int64_t group_size,
                          const Tensor& scales_and_zeros) {
  TORCH_CHECK(input.dim() == 2 && input.scalar_type() == at::kBFloat16,
              "_weight_int4pack_mm takes a bfloat16 matrix, but got ", input.scalar_type(),
              " of size ", input.sizes());
  const int64_t columns = input.size(1);
  TORCH_CHECK(packed.dim() == 4 && packed.scalar_type() == at::kInt && packed.size(2) == 32 &&
                  packed.size(1) * packed.size(3) * kColumnsOfInt4Word == columns,
              "The weights must be what _convert_weight_to_int4pack gives for ", columns,
              " columns, but are ", packed.scalar_type(), " of size ", packed.sizes());
  TORCH_CHECK((group_size == 32 || group_size == 64 || group_size == 128 || group_size == 256) &&
                  columns > 0 && columns % group_size == 0,
              "qGroupSize must be 32, 64, 128 or 256, and divide ", columns, ", but got ",
              group_size);
  const std::array<int64_t, 3> sizes{columns / group_size, packed.size(0) * kRowsOfInt4Tile, 2};
  TORCH_CHECK(scales_and_zeros.sizes() == at::IntArrayRef(sizes) &&
                  scales_and_zeros.scalar_type() == at::kBFloat16,
              "qScaleAndZeros must be bfloat16 of size ", at::IntArrayRef(sizes), ", but is ",
              scales_and_zeros.scalar_type(), " of size ", scales_and_zeros.sizes());

  const BelowAutograd plain;
  const Tensor wide = input.to(at::kFloat);
  Tensor output = input.new_empty({input.size(0), sizes[1]});
  const int64_t step = std::max<int64_t>(kMostUnpackedWeights / (columns * kRowsOfInt4Tile), 1);
  for (int64_t tile = 0; tile < packed.size(0); tile += step) {
    const int64_t first = tile * kRowsOfInt4Tile;
    const int64_t end = (tile + step) * kRowsOfInt4Tile;
    const Tensor weights = unpack_int4(packed.slice(0, tile, tile + step).contiguous(), group_size,
                                       scales_and_zeros.slice(1, first, end));
    output.slice(1, first, end).copy_(wide.mm(weights.t()));
  }
  return output;
}

void add_int4_adapters(Adapters& adapters) {
  const Adapter how{.reason = "The CPU packs weights of 4 bits in another layout."};
  adapters.add<kOnDevice, convert_weight_to_int4pack>({"_convert_weight_to_int4pack"}, how);
  adapters.add<kOnDevice, weight_int4pack_mm>({"_weight_int4pack_mm"}, how);
}
const AdapterFile kInt4Adapters(add_int4_adapters);

}  // namespace
}  // namespace dipu::backend
