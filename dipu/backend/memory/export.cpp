#include "dipu/backend/memory/export.h"

#include <unistd.h>

#include <cstring>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/tiling.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/runtime/memory_access.h"
#include "dipu/core/runtime/shared_memory.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

struct SharedMemory {
  Device* device;
  size_t bytes;
  decltype(DipuExportGroup::free) release;
  std::string lease;
  void* address = nullptr;
  DipuExportHandle handle{};
};

// Not in the cache, so nothing else orders the release after queued work.
void release_shared(void* context) {
  const std::unique_ptr<SharedMemory> memory(static_cast<SharedMemory*>(context));
  if (is_retired()) return;
  try {
    memory->device->synchronize();
    vendor().call("release shared memory", memory->release, memory->device->ordinal(),
                  memory->address, memory->bytes);
    if (!memory->lease.empty()) unlink(memory->lease.c_str());
  } catch (const std::exception& error) {
    notice(error.what());
  }
}

c10::DataPtr own(const SharedMemory& memory) {
  return {memory.address, new SharedMemory(memory), &release_shared, label_of(*memory.device)};
}

bool is_shared(const c10::StorageImpl& storage) {
  return storage.data_ptr().get_deleter() == &release_shared;
}

void move_to_shared_memory(c10::StorageImpl& storage, Stream& stream) {
  const DipuExportGroup& group = *vendor()->memory_export;
  SharedMemory memory{&stream.device(), occupied_bytes(storage), group.free};
  try {
    retry_after_release(*memory.device, [&] {
      vendor().call("allocate memory to share", group.allocate, memory.device->ordinal(),
                    memory.bytes, &memory.address, &memory.handle);
    });
  } catch (const OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
  c10::DataPtr shared = own(memory);
  copy_blocking(stream, DIPU_COPY_WITHIN_DEVICE, memory.address, storage.data(), memory.bytes);
  storage.set_data_ptr_noswap(std::move(shared));
}

}  // namespace

std::string export_storage(c10::StorageImpl& storage) {
  Stream& stream = current_stream_at(storage.device().index());
  // A queue pickles on a thread of its own, while the sender goes on using the tensor.
  const MemoryAccess access;
  if (!is_shared(storage)) MemoryAccess::make_exclusive();
  stream.device().synchronize();  // The receiver has no event to wait for.
  if (!is_shared(storage)) move_to_shared_memory(storage, stream);
  const auto& handle = storage.data_ptr().cast_context<SharedMemory>(&release_shared)->handle;
  return {std::begin(handle.bytes), std::end(handle.bytes)};
}

c10::Storage open_exported_storage(int device_index, const std::string& handle, size_t bytes,
                                   const std::string& lease) {
  const DipuExportGroup* group = vendor()->memory_export;
  TORCH_CHECK(group != nullptr && handle.size() == sizeof(DipuExportHandle), vendor()->name,
              " cannot open memory that another vendor shared. Give both processes the same "
              "DIPU_VENDOR.");
  SharedMemory memory{&device_at(device_index), bytes, group->close, lease};
  std::memcpy(memory.handle.bytes, handle.data(), handle.size());
  memory.address = open_shared_memory(*memory.device, memory.handle, bytes);
  return {c10::Storage::use_byte_size_t(), bytes, own(memory)};
}

}  // namespace dipu::backend
