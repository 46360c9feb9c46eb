#include "dipu/core/memory/pool_table.h"

#include <algorithm>
#include <stdexcept>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

AllocatorConfig as_torch(AllocatorConfig config) {
  config.algorithm = Algorithm::kTorch;
  return config;
}

[[noreturn]] void refuse(PoolId id, const char* problem) {
  throw std::invalid_argument(concat("Memory pool (", id.first, ", ", id.second, ") ", problem));
}

}  // namespace

PoolTable::PoolTable(const AllocatorConfig& config, const PoolParts& parts)
    : policy_(config, *parts.source),
      private_policy_(as_torch(config), *parts.source),
      parts_(parts) {}

void PoolTable::configure(const AllocatorConfig& config) {
  policy_ = Policy(config, *parts_.source);
  private_policy_ = Policy(as_torch(config), *parts_.source);
  shortcuts_.clear();
  for (const auto& pool : pools_) policy_.retune(*pool);
}

Pool* PoolTable::find_or_make(const PoolKey& key, const Policy& policy) {
  const auto found = std::ranges::find(pools_, key, &Pool::key);
  if (found != pools_.end()) return found->get();
  return pools_.emplace_back(policy.make_pool(key, parts_)).get();
}

PoolTable::Choice PoolTable::look_up(size_t bytes, Stream& stream) {
  for (auto diversion = diversions_.rbegin(); diversion != diversions_.rend(); ++diversion) {
    if (!diversion->accepts(stream)) continue;
    const size_t size = private_policy_.round(bytes);
    PoolKey key = private_policy_.key_for(size, stream);
    key.id = diversion->pool;
    if (private_pools_[key.id].traits.keeps_blocks_whole) key.kind = PoolKind::kWholeSegments;
    return {find_or_make(key, private_policy_), size};
  }
  const size_t size = policy_.round(bytes);
  Pool* pool = find_or_make(policy_.key_for(size, stream), policy_);
  if (diversions_.empty()) {
    const size_t slot = slot_of(size, stream);
    shortcuts_.resize(std::max(shortcuts_.size(), slot + 1));
    shortcuts_[slot] = pool;
  }
  return {pool, size};
}

std::vector<Pool*> PoolTable::releasable() const {
  std::vector<Pool*> pools;
  for (const auto& pool : pools_) {
    if (owner_count(pool->key().id) == 0) pools.push_back(pool.get());
  }
  return pools;
}

Chunk* PoolTable::borrow(const Choice& choice, const Stream& stream) const {
  if (choice.pool->key().id != PoolId{}) return nullptr;
  for (const auto& pool : pools_) {
    const auto lender = private_pools_.find(pool->key().id);
    if (lender == private_pools_.end() || !lender->second.traits.lends_when_out_of_memory ||
        (pool->stream() != nullptr && pool->stream() != &stream)) {
      continue;
    }
    if (Chunk* chunk = pool->take(private_policy_.round(choice.size))) return chunk;
  }
  return nullptr;
}

void PoolTable::retain(PoolId id, const PrivatePoolTraits& traits) {
  if (id == PoolId{}) refuse(id, "is the ordinary cache, not a private pool.");
  ++private_pools_.try_emplace(id, PrivatePool{traits}).first->second.owners;
}

void PoolTable::release(PoolId id) {
  if (owner_count(id) == 0) refuse(id, "does not exist, or was released already.");
  --private_pools_[id].owners;
}

int PoolTable::owner_count(PoolId id) const {
  const auto found = private_pools_.find(id);
  return found != private_pools_.end() ? found->second.owners : 0;
}

void PoolTable::begin_diversion(PoolDiversion diversion) {
  retain(diversion.pool, {});
  diversions_.push_back(std::move(diversion));
  shortcuts_.clear();
}

void PoolTable::end_diversion(PoolId id) {
  const auto newest =
      std::ranges::find(diversions_.rbegin(), diversions_.rend(), id, &PoolDiversion::pool);
  if (newest == diversions_.rend()) refuse(id, "is not receiving allocations.");
  diversions_.erase(std::next(newest).base());
}

bool PoolTable::is_capturing() const {
  return other_captures_ > 0 || std::ranges::any_of(diversions_, &PoolDiversion::is_capture);
}

PrivatePoolTraits& PoolTable::traits_of(PoolId id) {
  if (owner_count(id) == 0) refuse(id, "does not exist, or was released already.");
  return private_pools_[id].traits;
}

void PoolTable::drop_empty_private_pools() {
  std::erase_if(pools_, [&](const auto& pool) {
    const PoolId id = pool->key().id;
    return id != PoolId{} && owner_count(id) == 0 && pool->reserved() == 0;
  });
  std::erase_if(private_pools_, [](const auto& entry) { return entry.second.owners == 0; });
}

}  // namespace dipu
