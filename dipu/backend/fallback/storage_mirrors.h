#pragma once

#include <c10/core/Storage.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include "dipu/backend/fallback/born_on_device.h"
#include "dipu/backend/fallback/pointer_index.h"
#include "dipu/backend/fallback/shell_pool.h"
#include "dipu/core/runtime/region.h"

namespace dipu::backend {

// CPU storages that stand for device storages during one call.
//
// A mirror of host-addressable memory is an alias. Any other is a CPU buffer of the same size, of
// which only the regions that are used get copied, and so touched. One storage has one mirror, so
// that kernels see which arguments overlap.
class StorageMirrors {
 public:
  // Results go to the device of `stream`.
  explicit StorageMirrors(Stream& stream) : stream_(&stream), births_(stream) {}
  ~StorageMirrors();
  StorageMirrors(const StorageMirrors&) = delete;
  StorageMirrors& operator=(const StorageMirrors&) = delete;

  BornOnDevice& births() { return births_; }

  // Gives regions of a storage. It is called only if they must be copied.
  using Regions = c10::function_ref<std::vector<Region>()>;

  // The mirror of `storage`, with `read` up to date after the work on its device's current stream.
  c10::Storage lend(const c10::Storage& storage, Regions read);

  // Brings back what a kernel wrote to a mirror, which it may also have grown. Returns the device
  // storage, or null if `mirror` is not one.
  const c10::StorageImpl* write_back(const c10::Storage& mirror, Regions written);

  // Makes a kernel's result a device storage in place, if that needs no copy.
  bool relabel(const c10::Storage& result);

  // The device storage that a mirror stands for, or else a copy of the whole storage, made once.
  c10::Storage to_device(const c10::Storage& on_cpu);

 private:
  struct Pair {
    StoragePointer on_device;
    StoragePointer on_cpu;
    Stream* stream;
    const void* lent_address;
    bool is_mirror;
  };

  Pair& create_mirror(const c10::Storage& storage);
  Pair& add(Pair pair);
  void adopt_growth(Pair& pair);

  Stream* stream_;
  BornOnDevice births_;
  c10::SmallVector<Pair, 6> pairs_;
  PointerIndex index_;  // Of both sides.
};

}  // namespace dipu::backend
