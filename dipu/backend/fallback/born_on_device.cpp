#include "dipu/backend/fallback/born_on_device.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/flat_hash_map.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/memory/brief_lock.h"

namespace dipu::backend {
namespace {

struct Birth {
  Block* block;
  size_t bytes;
  BornOnDevice* scope;  // Null once the scope has ended.
};

// oneDNN frees by address alone, and from any thread, so blocks are found through one table.
struct Births {
  BriefLock mutex;
  ska::flat_hash_map<void*, Birth> by_address;
};

Births* births = nullptr;
c10::Allocator* plain_allocator = nullptr;
thread_local BornOnDevice* active_scope = nullptr;

void keep_in_forked_children(void* address, size_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(address) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(address) - into_page, bytes + into_page, MADV_DOFORK);
}

}  // namespace

// `raw_allocate` demands that a pointer be its own context, and `raw_deallocate` has one deleter
// for whatever the allocator returned.
class SwitchedCpuAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    BornOnDevice* scope = active_scope;
    if (scope == nullptr || bytes == 0) return plain_allocator->allocate(bytes);
    Block* block = allocate_block(bytes, *scope->stream_);
    const std::scoped_lock lock(births->mutex);
    births->by_address.emplace(block->address, Birth{block, bytes, scope});
    count(*scope, 1);
    return {block->address, block->address, &release, c10::DeviceType::CPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

  static void release(void* address) {
    if (Block* block = take(address, nullptr)) {
      free_block(block);
    } else {
      plain_allocator->raw_deallocate(address);
    }
  }

  // Removes the block from the table. With a `scope`, only if it was born there.
  static Block* take(void* address, const BornOnDevice* scope) {
    const std::scoped_lock lock(births->mutex);
    const auto found = births->by_address.find(address);
    if (found == births->by_address.end()) return nullptr;
    const Birth birth = found->second;
    if (scope != nullptr && birth.scope != scope) return nullptr;
    if (birth.scope != nullptr) count(*birth.scope, -1);
    births->by_address.erase(found);
    return birth.block;
  }

 private:
  // The table's lock is held, so no atomic addition is needed.
  static void count(BornOnDevice& scope, int64_t change) {
    scope.unclaimed_.store(scope.unclaimed_.load(std::memory_order_relaxed) + change,
                           std::memory_order_release);
  }
};

void install_cpu_allocator_switch() {
  births = new Births;
  plain_allocator = c10::GetCPUAllocator();
  const auto unlock = [] { births->mutex.unlock(); };
  pthread_atfork([] { births->mutex.lock(); }, unlock, unlock);
  c10::SetCPUAllocator(new SwitchedCpuAllocator, /*priority=*/1);
}

BornOnDevice::~BornOnDevice() {
  end();
  if (unclaimed_.load(std::memory_order_acquire) == 0) return;
  const std::scoped_lock lock(births->mutex);
  for (auto& [address, birth] : births->by_address) {
    if (birth.scope != this) continue;
    birth.scope = nullptr;
    keep_in_forked_children(address, birth.bytes);
  }
}

void BornOnDevice::begin() {
  is_active_ = true;
  outer_ = std::exchange(active_scope, stream_->device().is_host_addressable() ? this : nullptr);
}

void BornOnDevice::end() {
  if (std::exchange(is_active_, false)) active_scope = outer_;
}

bool BornOnDevice::claim(c10::StorageImpl& storage) {
  const c10::DataPtr& memory = storage.data_ptr();
  if (memory.get_deleter() != &SwitchedCpuAllocator::release) return false;
  Block* block = SwitchedCpuAllocator::take(memory.get(), this);
  if (block == nullptr) return false;
  storage.mutable_data_ptr().release_context();
  storage.set_data_ptr_noswap(own_block(block, stream_->device()));
  storage.set_allocator(device_memory());
  return true;
}

}  // namespace dipu::backend
