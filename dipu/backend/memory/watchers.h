// Who hears about allocations: the memory history, PyTorch's profiler and out-of-memory observers.
#pragma once

#include <c10/core/Allocator.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/memory/watchers/history.h"

namespace torch {
struct CapturedTraceback;
}

namespace dipu::backend {

// What a History::Context points to.
struct CallSite {
  std::shared_ptr<torch::CapturedTraceback> stack;  // May be null.
  bool shows_stack_in_events = false;
  std::string metadata;
};

// Which calls have their stack taken, in PyTorch's levels. Each includes those before it.
enum class StackLevel : uint8_t { kNever, kLiveBlocks, kAllocations, kAll };

struct alignas(4) CallSitePlan {  // Of a size that is atomic without a lock.
  bool is_on = false;
  StackLevel level = StackLevel::kNever;
  bool has_native_frames = false;
};

namespace detail {
inline std::atomic<CallSitePlan> call_site_plan;
}

inline CallSitePlan call_site_plan() {
  return detail::call_site_plan.load(std::memory_order_relaxed);
}

// Takes the stacks from now on, in place of what the plan says about their frames. Null undoes it.
using StackSource = std::shared_ptr<c10::GatheredContext> (*)();
void set_stack_source(StackSource source);

// May take the GIL. `level` is the lowest at which this kind of call has a stack.
History::Context call_site(StackLevel level, const std::string& metadata);
// Goes with this thread's events.
std::string& thread_metadata();

void start_history(CallSitePlan sites, const HistoryPlan& plan, bool starts_afresh);
// Adds a note on a live block to the history, if that is on.
void annotate_block(const Block& block, const std::string& note);

inline bool is_observed() { return call_site_plan().is_on || c10::memoryProfilingEnabled(); }

Block* allocate_observed(CachingAllocator& cache, size_t bytes, Stream& stream);
void free_observed(Block* block) noexcept;

// Called with the device and the request, before the error is raised. Set it before any allocation.
void set_out_of_memory_hook(std::function<void(int device, size_t bytes)> hook);
void report_out_of_memory(CachingAllocator& cache, size_t bytes);

}  // namespace dipu::backend
