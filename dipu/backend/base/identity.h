// Which of PyTorch's device types the device is.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>

#include "dipu/backend/base/torch_names.h"
#include "dipu/core/runtime/process.h"

namespace dipu::backend {

enum class Mode : uint8_t {
  kCuda,        // The device is PyTorch's CUDA device.
  kRedirected,  // It is PrivateUse1, named "dipu", and requests for "cuda" reach it.
  kSeparate,    // It is PrivateUse1, and "cuda" is left alone.
};

// As the settings choose.
Mode mode();

namespace detail {
inline c10::DeviceType device_type = c10::DeviceType::CUDA;  // Set once, by `install`.
}

inline c10::DeviceType device_type() { return detail::device_type; }

inline c10::Device label_of(const Device& device) {
  return {device_type(), static_cast<c10::DeviceIndex>(device.index())};
}

// Of the CPU, CUDA or PrivateUse1. PyTorch does not export its own function for this.
constexpr c10::BackendComponent backend_of(c10::DeviceType type) {
  if (type == c10::DeviceType::CPU) return c10::BackendComponent::CPUBit;
  return type == c10::DeviceType::CUDA ? c10::BackendComponent::CUDABit
                                       : c10::BackendComponent::PrivateUse1Bit;
}

// `keys` with every backend in it replaced by that of `type`.
inline c10::DispatchKeySet with_backend(c10::DispatchKeySet keys, c10::DeviceType type) {
  const c10::DispatchKeySet functionality(c10::DispatchKeySet::RAW,
                                          keys.raw_repr() & ~c10::full_backend_mask);
  return functionality | c10::DispatchKeySet(backend_of(type));
}

// The keys of a dense, sparse, quantized or nested tensor.
inline c10::DispatchKeySet keys_for(c10::DispatchKey functionality, c10::Device device) {
  return with_backend(c10::DispatchKeySet(functionality), device.type());
}

// The keys of a plain tensor on the device.
inline c10::DispatchKeySet dense_keys() { return keys_for(c10::DispatchKey::Dense, device_type()); }

// Whether `keys` has nothing but `allowed`, on whichever backend.
inline bool has_only(c10::DispatchKeySet keys, c10::DispatchKeySet allowed) {
  return (keys.raw_repr() & ~allowed.raw_repr() & ~c10::full_backend_mask) == 0;
}

// Autograd and autocast have had their turn, and must not act on the ops that dipu itself calls.
class BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset};
};

// Autograd, autocast and Python's modes have had their turn with the ops that are called under it.
class PlainDispatch {
  c10::impl::ForceDispatchKeyGuard guard_{c10::default_included_set,
                                          c10::default_excluded_set |
                                              c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                              c10::python_ks};
};

// The device with this index, or the current one for -1. Raises what CUDA raises for a bad index.
Device& device_at(int index);

inline Stream& current_stream_at(int index) { return current_stream(device_at(index)); }

inline c10::Stream to_torch(const Stream& stream) {
  return c10::Stream(c10::Stream::UNSAFE, label_of(stream.device()), stream.id());
}

// Raises for a stream of another device type.
Stream& from_torch(const c10::Stream& stream);

}  // namespace dipu::backend
