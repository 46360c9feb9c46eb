#include "dipu/core/memory/allocator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "dipu/core/runtime/event.h"
#include "dipu/core/runtime/process.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

struct SizedBlock : Block {
  size_t size = 0;
  std::vector<Stream*> users;
  std::vector<Event> fences;
};

// Keeps freed blocks in one list for each size class.
class SizeCache final : public Allocator {
 public:
  // A null device means pinned memory.
  explicit SizeCache(Device* device) : device_(device) {}

  Block* allocate(size_t bytes, Stream& stream) override {
    if (bytes > size_t{1} << 60) throw OutOfMemory("CUDA out of memory. The request is too large.");
    const size_t padded = bytes + (device_ != nullptr ? device_->info().padding : 0);
    const size_t step = std::max<size_t>(512, std::bit_floor(padded) / 8);
    const size_t size = (padded + step - 1) / step * step;
    SizedBlock* block = take_cached(size);
    if (block == nullptr) block = obtain(size);
    if (device_ != nullptr) record_use(block, stream);
    return block;
  }

  void free(Block* given) noexcept override {
    if (is_retired()) return;
    auto* block = static_cast<SizedBlock*>(given);
    try {
      const std::scoped_lock lock(mutex_);
      for (Stream* user : block->users) block->fences.emplace_back(user->device()).record(*user);
      block->users.clear();
      cached_[block->size].push_back(block);
    } catch (const std::exception& error) {
      notice(error.what());
    }
  }

  void record_use(Block* given, Stream& stream) override {
    if (!stream.device().is_asynchronous()) return;
    const std::scoped_lock lock(mutex_);
    auto& users = static_cast<SizedBlock*>(given)->users;
    if (std::ranges::find(users, &stream) == users.end()) users.push_back(&stream);
  }

  void empty_cache() override {
    const std::scoped_lock lock(mutex_);
    for (auto& [size, blocks] : cached_) {
      std::erase_if(blocks, [this](SizedBlock* block) {
        if (!is_ready(block)) return false;
        release(*block);
        return true;
      });
    }
  }

  bool holds(const void* address) override {
    const std::scoped_lock lock(mutex_);
    auto after = blocks_.upper_bound(static_cast<const char*>(address));
    if (after == blocks_.begin()) return false;
    --after;
    return address < after->first + after->second.size;
  }

 private:
  static bool is_ready(SizedBlock* block) {
    std::erase_if(block->fences, [](const Event& fence) { return fence.has_passed(); });
    return block->fences.empty();
  }

  SizedBlock* take_cached(size_t size) {
    const std::scoped_lock lock(mutex_);
    auto& blocks = cached_[size];
    const auto found = std::find_if(blocks.rbegin(), blocks.rend(), is_ready);
    if (found == blocks.rend()) return nullptr;
    SizedBlock* block = *found;
    blocks.erase(std::next(found).base());
    return block;
  }

  SizedBlock* obtain(size_t size) {
    void* address = nullptr;
    try {
      address = ask_vendor(size);
    } catch (const OutOfMemory&) {
      empty_cache();
      address = ask_vendor(size);
    }
    const std::scoped_lock lock(mutex_);
    SizedBlock& block = blocks_[static_cast<const char*>(address)];
    block.address = address;
    block.owner = this;
    block.size = size;
    return &block;
  }

  void* ask_vendor(size_t size) {
    void* address = nullptr;
    if (device_ != nullptr) {
      vendor().call("allocate memory", vendor()->allocate, device_->ordinal(), size, &address);
    } else if (vendor()->pinned != nullptr) {
      vendor().call("pin memory", vendor()->pinned->allocate, size, &address);
    } else {
      address = ::operator new(size, std::align_val_t{64});
    }
    return address;
  }

  void release(const SizedBlock& block) {
    if (device_ != nullptr) {
      vendor().call("free memory", vendor()->free, device_->ordinal(), block.address, block.size);
    } else if (vendor()->pinned != nullptr) {
      vendor().call("unpin memory", vendor()->pinned->free, block.address, block.size);
    } else {
      ::operator delete(block.address, std::align_val_t{64});
    }
    blocks_.erase(static_cast<const char*>(block.address));
  }

  Device* device_;
  std::mutex mutex_;
  std::map<const char*, SizedBlock> blocks_;
  std::unordered_map<size_t, std::vector<SizedBlock*>> cached_;
};

}  // namespace

Allocator& device_allocator(Device& device) {
  static std::array<std::atomic<Allocator*>, kMaxDevices> allocators{};
  std::atomic<Allocator*>& slot = allocators[device.index()];
  if (Allocator* known = slot.load(std::memory_order_acquire)) return *known;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (slot == nullptr) slot = new SizeCache(&device);
  return *slot;
}

Allocator& pinned_allocator() {
  static auto* const allocator = new SizeCache(nullptr);
  return *allocator;
}

}  // namespace dipu
