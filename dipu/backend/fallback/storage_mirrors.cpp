#include "dipu/backend/fallback/storage_mirrors.h"

#include <c10/core/CPUAllocator.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/core/runtime/transfer.h"

namespace dipu::backend {
namespace {

// A kernel has kept an alias, which must now keep the memory alive itself.
void tie_lifetime(c10::StorageImpl& alias, StoragePointer owner) {
  const auto drop = [](void* kept) {
    StoragePointer::reclaim(static_cast<c10::StorageImpl*>(kept));
  };
  alias.set_data_ptr_noswap({alias.mutable_data(), owner.release(), drop, at::kCPU});
}

}  // namespace

StorageMirrors::~StorageMirrors() {
  for (Pair& pair : pairs_) {
    if (!pair.is_mirror) continue;
    if (pair.on_cpu.use_count() > 1 && pair.on_cpu->data_ptr().get_context() == nullptr) {
      tie_lifetime(*pair.on_cpu, std::move(pair.on_device));
    }
    return_storage_shell(std::move(pair.on_cpu));
  }
}

StorageMirrors::Pair& StorageMirrors::add(Pair pair) {
  index_.add(pair.on_device.get(), pairs_.size());
  index_.add(pair.on_cpu.get(), pairs_.size());
  return pairs_.emplace_back(std::move(pair));
}

StorageMirrors::Pair& StorageMirrors::create_mirror(const c10::Storage& storage) {
  const c10::DeviceIndex index = storage.device().index();
  Stream& stream = index == stream_->device().index() ? *stream_ : current_stream_at(index);
  StoragePointer mirror = take_storage_shell();
  mirror->set_nbytes(storage.nbytes());
  mirror->set_resizable(storage.resizable());
  if (stream.device().is_host_addressable()) {
    stream.synchronize();
    mirror->set_data_ptr_noswap({const_cast<void*>(storage.data()), at::kCPU});
  } else {
    mirror->set_data_ptr_noswap(c10::GetDefaultCPUAllocator()->allocate(storage.nbytes()));
  }
  const void* address = mirror->data();
  return add({StoragePointer::reclaim_copy(storage.unsafeGetStorageImpl()), std::move(mirror),
              &stream, address, /*is_mirror=*/true});
}

c10::Storage StorageMirrors::lend(const c10::Storage& storage, Regions read) {
  const auto known = index_.find(storage.unsafeGetStorageImpl());
  const Pair& pair = known ? pairs_[*known] : create_mirror(storage);
  if (!pair.stream->device().is_host_addressable()) {
    copy_regions(*pair.stream, DIPU_COPY_DEVICE_TO_HOST, pair.on_cpu->mutable_data(),
                 storage.data(), read());
  }
  return pair.on_cpu;
}

void StorageMirrors::adopt_growth(Pair& pair) {
  c10::StorageImpl& mirror = *pair.on_cpu;
  c10::StorageImpl& storage = *pair.on_device;
  if (pair.stream == stream_ && births_.claim(mirror)) {
    void* address = mirror.mutable_data();
    storage.set_data_ptr_noswap(mirror.set_data_ptr({address, at::kCPU}));
    storage.set_nbytes(mirror.nbytes());
    mirror.set_allocator(c10::GetCPUAllocator());
  } else {
    resize_storage(storage, mirror.nbytes());
  }
  pair.lent_address = mirror.data();
}

const c10::StorageImpl* StorageMirrors::write_back(const c10::Storage& mirror, Regions written) {
  const auto known = index_.find(mirror.unsafeGetStorageImpl());
  if (!known) return nullptr;
  Pair& pair = pairs_[*known];
  if (mirror.data() != pair.lent_address || mirror.nbytes() != pair.on_device->nbytes()) {
    adopt_growth(pair);
  }
  if (!pair.stream->device().is_host_addressable() || mirror.data() != pair.on_device->data()) {
    copy_regions(*pair.stream, DIPU_COPY_HOST_TO_DEVICE, pair.on_device->mutable_data(),
                 mirror.data(), written());
  }
  return pair.on_device.get();
}

bool StorageMirrors::relabel(const c10::Storage& result) {
  return result.use_count() == 1 && births_.claim(*result.unsafeGetStorageImpl());
}

c10::Storage StorageMirrors::to_device(const c10::Storage& on_cpu) {
  if (const auto known = index_.find(on_cpu.unsafeGetStorageImpl())) {
    return pairs_[*known].on_device;
  }
  c10::Storage copy = new_storage(*stream_, on_cpu.nbytes());
  copy_blocking(*stream_, DIPU_COPY_HOST_TO_DEVICE, copy.mutable_data(), on_cpu.data(),
                on_cpu.nbytes());
  add({StoragePointer::reclaim_copy(copy.unsafeGetStorageImpl()),
       StoragePointer::reclaim_copy(on_cpu.unsafeGetStorageImpl()), stream_, on_cpu.data(),
       /*is_mirror=*/false});
  return copy;
}

}  // namespace dipu::backend
