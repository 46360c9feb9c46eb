#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <set>
#include <vector>

namespace dipu::backend::native_cuda {

// Knows the pools whose memory comes from an allocator of the program's, and which requests go to
// them. Thread-safe.
class CustomPools {
 public:
  using Pool = std::pair<c10::DeviceIndex, c10::MempoolId_t>;
  using Filter = std::function<bool(cudaStream_t)>;

  void add(const Pool& pool) {
    const std::scoped_lock lock(mutex_);
    pools_.insert(pool);
  }

  [[nodiscard]] bool has(const Pool& pool) {
    const std::scoped_lock lock(mutex_);
    return pools_.contains(pool);
  }

  // For diversions to any pool, since the newest that accepts a request wins.
  void begin_diversion(const Pool& pool, Filter accepts) {
    const std::scoped_lock lock(mutex_);
    diversions_.push_back({pool, std::move(accepts), pools_.contains(pool)});
    recount();
  }

  void end_diversion(const Pool& pool) {
    const std::scoped_lock lock(mutex_);
    const auto newest =
        std::ranges::find(diversions_.rbegin(), diversions_.rend(), pool, &Diversion::pool);
    if (newest != diversions_.rend()) diversions_.erase(std::next(newest).base());
    recount();
  }

  [[nodiscard]] bool claim(c10::DeviceIndex device, cudaStream_t stream) {
    if (!has_custom_diversion_.load(std::memory_order_relaxed)) return false;
    const std::scoped_lock lock(mutex_);
    const auto winner =
        std::find_if(diversions_.rbegin(), diversions_.rend(), [&](const Diversion& diversion) {
          return diversion.pool.first == device && diversion.accepts(stream);
        });
    return winner != diversions_.rend() && winner->is_custom;
  }

 private:
  struct Diversion {
    Pool pool;
    Filter accepts;
    bool is_custom;
  };

  void recount() {
    has_custom_diversion_ = std::ranges::any_of(diversions_, &Diversion::is_custom);
  }

  std::atomic<bool> has_custom_diversion_ = false;
  std::mutex mutex_;
  std::set<Pool> pools_;
  std::vector<Diversion> diversions_;
};

}  // namespace dipu::backend::native_cuda
