// Making tiled tensors, and reaching the bytes behind them.
#pragma once

#include "dipu/backend/base/tiling.h"

namespace dipu::backend {

// Whether `empty_tiled` would take these.
bool can_tile(DipuFormat format, c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device);

// Raises if the vendor lacks the format, or if the format cannot hold such a tensor.
at::Tensor empty_tiled(DipuFormat format, c10::IntArrayRef sizes, c10::ScalarType dtype,
                       c10::Device device);

// Takes the memory from `tiles`, an ordinary storage that holds the tiled bytes of such a tensor.
c10::Storage adopt_tiles(const c10::Storage& tiles, DipuFormat format, c10::IntArrayRef sizes,
                         c10::ScalarType dtype);

// An ordinary tensor over a tiled storage's memory, in the storage's own shape.
at::Tensor tiles_of(const c10::Storage& storage);

// False for the only other tensor that a tiled storage can have: the flat one over all of its
// logical bytes, through which PyTorch copies and saves storages.
bool has_logical_shape(const at::Tensor& tiled);

// Gives the tensor `kTiledKeys` if its storage is tiled, and else takes them away.
void match_key_to_storage(const at::Tensor& tensor);

}  // namespace dipu::backend
