// A tiling belongs to the storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

#include "dipu/core/tiling/layout.h"

namespace dipu::backend {

// Every tensor over a tiled storage has this key, and no other tensor has, so only they meet the
// tiling hook. PyTorch gives out no keys; it registers nothing for this one, which is above
// autograd's.
inline constexpr c10::DispatchKey kTiledKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

// Tiled tensors have this key too, which lies just above the dense ones and which PyTorch leaves
// free. Code in a `__torch_dispatch__` runs with every key above Python's turned off.
inline constexpr c10::DispatchKey kLowTiledKey = c10::DispatchKey::CustomRNGKeyId;
inline constexpr c10::DispatchKeySet kTiledKeys({kTiledKey, kLowTiledKey});

// The last sentence of every refusal of a tiled tensor.
inline constexpr const char* kCastBack =
    "Cast it back first, with torch_dipu.native_memory_format_cast(tensor, "
    "torch_dipu.NativeMemoryFormat.ND).";

struct Tiling : TiledLayout {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
};

// To PyTorch this holds the logical bytes: `nbytes` counts those, and copying or saving it gives
// them. The memory behind `data` has `tiling().bytes`.
class TiledStorage final : public c10::StorageImpl {
 public:
  TiledStorage(Tiling tiling, c10::DataPtr memory, c10::Allocator* allocator)
      : StorageImpl(use_byte_size_t(), static_cast<int64_t>(tiling.logical_bytes),
                    std::move(memory), allocator, /*resizable=*/false),
        tiling_(std::move(tiling)) {}

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }

 private:
  Tiling tiling_;
};

// Null for an ordinary storage or tensor. It lives as long as the storage.
inline const Tiling* tiling_of(const c10::Storage& storage) {
  if (storage.resizable()) return nullptr;  // Most are, and the cast is slower.
  const auto* tiled = dynamic_cast<const TiledStorage*>(storage.unsafeGetStorageImpl());
  return tiled != nullptr ? &tiled->tiling() : nullptr;
}

inline const Tiling* tiling_of(const at::Tensor& tensor) {
  return tensor.key_set().has(kTiledKey) ? tiling_of(tensor.storage()) : nullptr;
}

// The size of any storage's memory.
inline size_t occupied_bytes(const c10::StorageImpl& storage) {
  const auto* tiled = dynamic_cast<const TiledStorage*>(&storage);
  return tiled != nullptr ? tiled->tiling().bytes : storage.nbytes();
}

}  // namespace dipu::backend
